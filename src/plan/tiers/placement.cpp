#include "plan/tiers/placement.h"

#include <algorithm>

#include "plan/first_fit.h"
#include "plan/tiers/greedy.h"
#include "plan/tiers/integer_program.h"

namespace tw {
namespace {

/// Bytes that are held for some steps: a tensor, or a workspace.
struct LiveRange {
  enum class Kind : uint8_t { Tensor, Workspace, Recomputing };
  Kind kind = Kind::Tensor;
  int index = 0;  ///< In `offsets` or `recomputing`.
  Interval steps;
  int64_t bytes = 0;
  int64_t offset = 0;
};

std::vector<LiveRange> list_ranges(const TierProblem& problem, const TierPlan& plan) {
  const std::vector<int> writers = problem.writers();
  std::vector<LiveRange> ranges;
  std::vector<size_t> latest(problem.tensors.size());
  for (int step = 0; step < problem.step_count(); ++step) {
    const Interval now{step, step + 1};
    ranges.push_back({LiveRange::Kind::Workspace, 0, now, problem.steps[step].workspace_bytes});
    int recomputed = 0;
    for (int tensor = 0; tensor < problem.tensor_count(); ++tensor) {
      const Arrival arrival = plan[step][tensor].arrival;
      if (arrival == Arrival::Absent) continue;
      if (arrival == Arrival::Kept && step > 0) {
        ++ranges[latest[tensor]].steps.end;
        continue;
      }
      latest[tensor] = ranges.size();
      ranges.push_back({LiveRange::Kind::Tensor, tensor, now, problem.tensors[tensor].bytes});
      if (arrival != Arrival::Recomputed) continue;
      ranges.push_back({LiveRange::Kind::Recomputing, recomputed++, now,
                        problem.steps[writers[tensor]].workspace_bytes});
    }
  }
  return ranges;
}

/// Sets the offsets by the best of three first fits: largest first, longest first, and earliest
/// first. In each, what is live throughout is placed before the rest. Returns the bytes used.
int64_t pack(std::vector<LiveRange>& ranges, int steps) {
  int64_t least = INT64_MAX;
  std::vector<LiveRange> tried = ranges;
  for (int order = 0; order < 3; ++order) {
    std::ranges::stable_sort(tried, std::greater(), [&](const LiveRange& range) {
      return std::pair(range.steps.size() == steps, order == 0   ? range.bytes
                                                    : order == 1 ? range.steps.size()
                                                                 : -range.steps.begin);
    });
    if (const int64_t bytes = first_fit(tried, steps); bytes < least)
      std::tie(least, ranges) = std::pair(bytes, tried);
  }
  return least;
}

PlacedTiers place(const TierProblem& problem, TierPlan plan) {
  std::vector<LiveRange> ranges = list_ranges(problem, plan);
  PlacedTiers placed{.bytes = pack(ranges, problem.step_count()),
                     .ns = time_of(problem, plan).value()};
  placed.plan = std::move(plan);
  placed.steps.assign(problem.steps.size(), {0, std::vector<int64_t>(problem.tensors.size())});
  for (const LiveRange& range : ranges) {
    for (int64_t index = range.steps.begin; index < range.steps.end; ++index) {
      PlacedTiers::Step& step = placed.steps[index];
      if (range.kind == LiveRange::Kind::Workspace) step.workspace = range.offset;
      if (range.kind == LiveRange::Kind::Tensor) step.offsets[range.index] = range.offset;
      if (range.kind != LiveRange::Kind::Recomputing) continue;
      step.recomputing.resize(std::max<size_t>(step.recomputing.size(), range.index + 1));
      step.recomputing[range.index] = range.offset;
    }
  }
  return placed;
}

/// Returns false if the capacity is at its least already.
bool lower_capacity(TierProblem& problem, int64_t by) {
  constexpr int64_t kLeastCutRatio = 64;  // A guess. It bounds the number of attempts.
  int64_t least = 0;
  for (const TierStep& step : problem.steps) least = std::max(least, problem.footprint(step));
  if (problem.capacity <= least) return false;
  problem.capacity =
      std::max(least, problem.capacity - std::max(by, problem.capacity / kLeastCutRatio + 1));
  return true;
}

}  // namespace

PlacedTiers place_greedily(const TierProblem& problem) {
  for (TierProblem tighter = problem;;) {
    PlacedTiers placed = place(problem, plan_greedily(tighter));
    if (placed.bytes <= problem.capacity) return placed;
    if (!lower_capacity(tighter, (placed.bytes - problem.capacity) / 2))
      return place(problem, plan_barely(problem));
  }
}

std::optional<PlacedTiers> place_optimally(const TierProblem& problem, double seconds) {
  constexpr int kAttempts = 4;  // A guess.
  TierProblem tighter = problem;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    std::optional<TierPlan> plan =
        plan_optimally(tighter, plan_greedily(tighter), seconds / kAttempts);
    if (!plan) break;
    PlacedTiers placed = place(problem, std::move(*plan));
    if (placed.bytes <= problem.capacity) return placed;
    if (!lower_capacity(tighter, placed.bytes - problem.capacity)) break;
  }
  return std::nullopt;
}

}  // namespace tw
