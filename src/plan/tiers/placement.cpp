#include "plan/tiers/placement.h"

#include <algorithm>

#include "plan/first_fit.h"
#include "plan/tiers/greedy.h"
#include "plan/tiers/integer_program.h"

namespace tw {
namespace {

/// Bytes that are held for some steps: a tensor, or a workspace.
struct Stay {
  enum class Kind : uint8_t { Tensor, Workspace, Recomputing };
  Kind kind = Kind::Tensor;
  int index = 0;  ///< In `offsets` or `recomputing`.
  Interval steps;
  int64_t bytes = 0;
  int64_t offset = 0;
};

std::vector<Stay> list_stays(const TierProblem& problem, const TierPlan& plan) {
  const std::vector<int> writers = problem.writers();
  std::vector<Stay> stays;
  std::vector<size_t> latest(problem.tensors.size());
  for (int step = 0; step < problem.step_count(); ++step) {
    const Interval now{step, step + 1};
    stays.push_back({Stay::Kind::Workspace, 0, now, problem.steps[step].workspace_bytes});
    int recomputed = 0;
    for (int tensor = 0; tensor < problem.tensor_count(); ++tensor) {
      const Arrival arrival = plan[step][tensor].arrival;
      if (arrival == Arrival::Absent) continue;
      if (arrival == Arrival::Kept && step > 0) {
        ++stays[latest[tensor]].steps.end;
        continue;
      }
      latest[tensor] = stays.size();
      stays.push_back({Stay::Kind::Tensor, tensor, now, problem.tensors[tensor].bytes});
      if (arrival != Arrival::Recomputed) continue;
      stays.push_back({Stay::Kind::Recomputing, recomputed++, now,
                       problem.steps[writers[tensor]].workspace_bytes});
    }
  }
  return stays;
}

/// Tries the largest first, the longest first, and the earliest first. What never leaves goes
/// before.
int64_t pack(std::vector<Stay>& stays, int steps) {
  int64_t least = INT64_MAX;
  std::vector<Stay> tried = stays;
  for (int order = 0; order < 3; ++order) {
    std::ranges::stable_sort(tried, std::greater(), [&](const Stay& stay) {
      return std::pair(stay.steps.size() == steps, order == 0   ? stay.bytes
                                                   : order == 1 ? stay.steps.size()
                                                                : -stay.steps.begin);
    });
    if (const int64_t bytes = first_fit(tried, steps); bytes < least)
      std::tie(least, stays) = std::pair(bytes, tried);
  }
  return least;
}

PlacedTiers place(const TierProblem& problem, TierPlan plan) {
  std::vector<Stay> stays = list_stays(problem, plan);
  PlacedTiers placed{.bytes = pack(stays, problem.step_count()),
                     .ns = time_of(problem, plan).value()};
  placed.plan = std::move(plan);
  placed.steps.assign(problem.steps.size(), {0, std::vector<int64_t>(problem.tensors.size())});
  for (const Stay& stay : stays) {
    for (int64_t index = stay.steps.begin; index < stay.steps.end; ++index) {
      PlacedTiers::Step& step = placed.steps[index];
      if (stay.kind == Stay::Kind::Workspace) step.workspace = stay.offset;
      if (stay.kind == Stay::Kind::Tensor) step.offsets[stay.index] = stay.offset;
      if (stay.kind != Stay::Kind::Recomputing) continue;
      step.recomputing.resize(std::max<size_t>(step.recomputing.size(), stay.index + 1));
      step.recomputing[stay.index] = stay.offset;
    }
  }
  return placed;
}

/// Returns false if the capacity is at its least already.
bool lower_capacity(TierProblem& problem, int64_t by) {
  int64_t least = 0;
  for (const TierStep& step : problem.steps) least = std::max(least, problem.footprint(step));
  if (problem.capacity <= least) return false;
  problem.capacity = std::max(least, problem.capacity - std::max(by, problem.capacity / 64 + 1));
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
  constexpr int kAttempts = 4;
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
