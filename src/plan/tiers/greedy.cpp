#include "plan/tiers/greedy.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"

namespace tw {
namespace {

class GreedyTiers {
 public:
  explicit GreedyTiers(const TierProblem& problem)
      : problem_(problem),
        steps_(problem.step_count()),
        users_(problem.users()),
        resident_(problem.tensors.size(), std::vector<bool>(steps_, false)),
        pinned_(problem.tensors.size(), false) {
    for (const TierStep& step : problem.steps) held_.push_back(step.workspace_bytes);
    for (int tensor = 0; tensor < problem.tensor_count(); ++tensor) {
      const TierTensor& about = problem.tensors[tensor];
      pinned_[tensor] = about.kind == TierTensor::Kind::Weights;
      const int first = users_[tensor].front() - (about.starts_in_slow_memory() ? 1 : 0);
      // An output stays a step longer, to be stored beside that one.
      const int end = users_[tensor].back() + (about.kind == TierTensor::Kind::Output ? 2 : 1);
      set(tensor, pinned_[tensor] ? 0 : first, pinned_[tensor] ? steps_ : end, true);
    }
  }

  TierPlan plan() {
    for (int step = 0; step < steps_; ++step) {
      while (held_[step] > problem_.capacity) evict(choose_victim(step), step);
    }
    TierPlan plan(steps_, std::vector<TierMove>(problem_.tensors.size()));
    for (int tensor = 0; tensor < problem_.tensor_count(); ++tensor) write_moves(tensor, plan);
    return plan;
  }

 private:
  void set(int tensor, int begin, int end, bool resident) {
    for (int step = std::max(begin, 0); step < std::min(end, steps_); ++step) {
      if (resident_[tensor][step] == resident) continue;
      resident_[tensor][step] = resident;
      held_[step] += (resident ? 1 : -1) * problem_.tensors[tensor].bytes;
    }
  }

  /// The tensor's first use from `step` on, or else its first in the next request.
  [[nodiscard]] int next_use(int tensor, int step) const {
    const auto found = std::ranges::lower_bound(users_[tensor], step);
    return found != users_[tensor].end() ? *found : steps_ + 1 + users_[tensor].front();
  }

  [[nodiscard]] int choose_victim(int step) const {
    int victim = -1;
    std::tuple<bool, bool, int> best;
    for (int tensor = 0; tensor < problem_.tensor_count(); ++tensor) {
      const int next = resident_[tensor][step] ? next_use(tensor, step) : step;
      const std::tuple rank(next > step + 1, problem_.tensors[tensor].starts_in_slow_memory(),
                            next);
      if (next > step && (victim < 0 || rank > best))
        std::tie(victim, best) = std::pair(tensor, rank);
    }
    TW_ASSERT(victim >= 0, "step ", step, " does not fit by itself");
    return victim;
  }

  void evict(int tensor, int step) {
    set(tensor, step, std::max(next_use(tensor, step) - 1, step + 1), false);
    if (!pinned_[tensor]) return;
    pinned_[tensor] = false;
    set(tensor, 0, users_[tensor].front() - 1, false);
    set(tensor, users_[tensor].back() + 1, steps_, false);
  }

  void write_moves(int tensor, TierPlan& plan) const {
    const TierTensor& about = problem_.tensors[tensor];
    const int birth = about.starts_in_slow_memory() ? -1 : users_[tensor].front();
    bool needs_saving = about.kind == TierTensor::Kind::Output;
    for (int step = 0; step < steps_; ++step) {
      if (!resident_[tensor][step]) continue;
      Arrival& arrival = plan[step][tensor].arrival;
      if (step == birth) {
        arrival = Arrival::Written;
      } else if (step == 0 ? pinned_[tensor] : resident_[tensor][step - 1]) {
        arrival = Arrival::Kept;
      } else {
        arrival = next_use(tensor, step) == step ? Arrival::Loaded : Arrival::Prefetched;
        needs_saving = birth >= 0;
      }
    }
    if (!needs_saving) return;
    const bool stays = birth + 1 < steps_ && resident_[tensor][birth + 1];
    plan[stays ? birth + 1 : birth][tensor].saving = stays ? Saving::Overlapped : Saving::After;
  }

  const TierProblem& problem_;
  int steps_;
  std::vector<std::vector<int>> users_;
  std::vector<std::vector<bool>> resident_;  ///< By tensor, and then by step.
  std::vector<bool> pinned_;
  std::vector<int64_t> held_;  ///< By step.
};

}  // namespace

TierPlan plan_greedily(const TierProblem& problem) { return GreedyTiers(problem).plan(); }

TierPlan plan_barely(const TierProblem& problem) {
  TierPlan plan;
  for (const TierStep& step : problem.steps) {
    std::vector<TierMove>& moves = plan.emplace_back(problem.tensors.size());
    for (const int tensor : step.reads) moves[tensor] = {Arrival::Loaded};
    for (const int tensor : step.writes) moves[tensor] = {Arrival::Written, Saving::After};
  }
  return plan;
}

}  // namespace tw
