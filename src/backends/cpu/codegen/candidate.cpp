
#include <algorithm>
#include <cmath>

#include "backends/cpu/codegen/default_schedule.h"
#include "backends/cpu/codegen/legality.h"
#include "backends/cpu/codegen/tile_for_cpu.h"

namespace tw {
namespace {

/// The points of `axis` that one copy of the innermost loop body covers.
double points_in_body(const Stage& stage, const Schedule& schedule, int axis) {
  int64_t points = stage.extents[axis].as_int().value_or(1);
  for (const ScheduledLoop& loop : schedule.loops()) {
    if (loop.axis == axis && loop.kind == LoopKind::Serial) points = loop.step;
  }
  return static_cast<double>(std::max<int64_t>(points, 1));
}

/// A guess, like its constants, at the cycles that one point costs, from the shape of the innermost
/// loop body. It knows nothing of caches.
double stage_cycles(const Stage& stage, const Schedule& schedule, const Target& target) {
  constexpr double kUnits = 2;  // For arithmetic, and as many for loads.
  constexpr double kLatency = 4;
  constexpr double kLoopCycles = 0.5;
  constexpr double kLoadCycles = 0.1;  // What a load costs even when a unit is free.
  double rows = 1;
  double columns = 1;
  double terms = 1;
  for (int axis = 0; axis < stage.axes(); ++axis) {
    const int last = stage.output_axes - 1;
    (axis < last ? rows : axis == last ? columns : terms) *= points_in_body(stage, schedule, axis);
  }
  const double vectors = std::ceil(columns / target.float_lanes());
  const double chains = rows * vectors;
  const double loads = stage.kind == StageKind::Contract ? rows + vectors : chains;
  const double cycles = std::max({chains / kUnits, loads / kUnits, kLatency}) +
                        kLoadCycles * loads + kLoopCycles / terms;
  return cycles / (rows * columns);
}

}  // namespace

std::optional<Candidate> consider_picks(const Kernel& kernel, const Picks& picks,
                                        const Target& target) {
  if (kernel.directives || kernel.shortlist || kernel.stages[0].kind == StageKind::Softmax)
    return Candidate{};
  Choices choices(picks);
  const Kernel tiled = tile_for_cpu(kernel, target, choices).kernel;
  const KernelSchedule schedule = default_schedule(tiled, target, choices);
  Candidate candidate{choices.made(), 0};
  const bool follows_rules = candidate.picks().empty();
  for (const std::vector<Schedule>* schedules : {&schedule.stages, &schedule.gemv}) {
    for (size_t i = 0; i < schedules->size() && !follows_rules; ++i) {
      if (find_objection(tiled, usual_case(tiled.stages[i]), (*schedules)[i])) return std::nullopt;
    }
  }
  for (size_t i = 0; i < tiled.stages.size(); ++i)
    candidate.cost += stage_cycles(usual_case(tiled.stages[i]), schedule.stages[i], target);
  return candidate;
}

}  // namespace tw
