#include "plan/tiers/problem.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace tw {
namespace {

/// Replays a plan. It shares nothing with the planners, whose results it judges.
class TierReplay {
 public:
  TierReplay(const TierProblem& problem, const TierPlan& plan)
      : problem_(problem), plan_(plan), writers_(problem.writers()) {
    for (const TierTensor& tensor : problem.tensors)
      saved_.push_back(tensor.starts_in_slow_memory());
  }

  std::optional<double> total_ns() {
    double total = 0;
    for (int step = 0; step < problem_.step_count(); ++step) {
      const std::optional<double> ns = replay(step);
      if (!ns) return std::nullopt;
      total += *ns;
    }
    for (int tensor = 0; tensor < problem_.tensor_count(); ++tensor) {
      if (problem_.tensors[tensor].kind == TierTensor::Kind::Output && !saved_[tensor])
        return std::nullopt;
    }
    return total;
  }

 private:
  [[nodiscard]] bool is_pinned(int tensor) const {
    return problem_.tensors[tensor].kind == TierTensor::Kind::Weights &&
           std::ranges::all_of(
               plan_, [&](const auto& moves) { return moves[tensor].arrival == Arrival::Kept; });
  }

  [[nodiscard]] bool can_recompute(int step, int tensor) const {
    const int writer = writers_[tensor];
    if (writer < 0 || writer >= step || problem_.steps[writer].writes.size() != 1) return false;
    return std::ranges::all_of(problem_.steps[writer].reads, [&](int operand) {
      const Arrival arrival = plan_[step][operand].arrival;
      return arrival == Arrival::Kept || arrival == Arrival::Loaded;
    });
  }

  [[nodiscard]] bool is_legal(int step, int tensor) const {
    const auto [arrival, saving] = plan_[step][tensor];
    const bool is_read = std::ranges::count(problem_.steps[step].reads, tensor) > 0;
    if ((arrival == Arrival::Written) != (writers_[tensor] == step)) return false;
    switch (arrival) {
      case Arrival::Absent: return !is_read && saving == Saving::None;
      case Arrival::Kept:
        return step == 0 ? is_pinned(tensor) : plan_[step - 1][tensor].arrival != Arrival::Absent;
      case Arrival::Written: return saving != Saving::Overlapped;
      case Arrival::Loaded: return saved_[tensor];
      case Arrival::Prefetched: return saved_[tensor] && !is_read && saving == Saving::None;
      case Arrival::Recomputed: return can_recompute(step, tensor);
    }
    return false;
  }

  std::optional<double> replay(int step) {
    int64_t held = problem_.steps[step].workspace_bytes;
    double waited = 0;
    double overlapped = 0;
    for (int tensor = 0; tensor < problem_.tensor_count(); ++tensor) {
      if (!is_legal(step, tensor)) return std::nullopt;
      const auto [arrival, saving] = plan_[step][tensor];
      if (arrival == Arrival::Absent) continue;
      held += problem_.tensors[tensor].bytes;
      const auto bytes = static_cast<double>(problem_.tensors[tensor].bytes);
      if (arrival == Arrival::Loaded) waited += bytes * problem_.load_ns_per_byte;
      if (arrival == Arrival::Prefetched) overlapped += bytes * problem_.load_ns_per_byte;
      if (arrival == Arrival::Recomputed) {
        held += problem_.steps[writers_[tensor]].workspace_bytes;
        waited += problem_.steps[writers_[tensor]].compute_ns;
      }
      if (saving == Saving::None) continue;
      (saving == Saving::After ? waited : overlapped) += bytes * problem_.store_ns_per_byte;
      saved_[tensor] = true;
    }
    if (held > problem_.capacity) return std::nullopt;
    return waited +
           std::max(problem_.steps[step].compute_ns + problem_.contention * overlapped, overlapped);
  }

  const TierProblem& problem_;
  const TierPlan& plan_;
  std::vector<int> writers_;
  std::vector<bool> saved_;
};

}  // namespace

std::vector<int> TierProblem::writers() const {
  std::vector<int> found(tensors.size(), -1);
  for (int step = 0; step < step_count(); ++step) {
    for (const int tensor : steps[step].writes) found[tensor] = step;
  }
  return found;
}

std::vector<std::vector<int>> TierProblem::users() const {
  std::vector<std::vector<int>> found(tensors.size());
  for (int step = 0; step < step_count(); ++step) {
    for (const int tensor : steps[step].reads) found[tensor].push_back(step);
    for (const int tensor : steps[step].writes) found[tensor].push_back(step);
  }
  return found;
}

int64_t TierProblem::footprint(const TierStep& step) const {
  int64_t bytes = step.workspace_bytes;
  for (const int tensor : step.reads) bytes += tensors[tensor].bytes;
  for (const int tensor : step.writes) bytes += tensors[tensor].bytes;
  return bytes;
}

std::optional<double> time_of(const TierProblem& problem, const TierPlan& plan) {
  return TierReplay(problem, plan).total_ns();
}

std::string print_moves(const TierProblem& problem, const TierPlan& plan) {
  constexpr std::array kVerbs = {"", "pin", "write", "load", "prefetch", "recompute"};
  std::string text;
  for (int step = 0; step < problem.step_count(); ++step) {
    text += cat("step ", step, ", ", static_cast<int64_t>(problem.steps[step].compute_ns), " ns:");
    for (int tensor = 0; tensor < problem.tensor_count(); ++tensor) {
      const auto [arrival, saving] = plan[step][tensor];
      const std::string name = cat(" $", tensor, '[', problem.tensors[tensor].bytes, ']');
      if (arrival > Arrival::Kept || (arrival == Arrival::Kept && step == 0))
        text += cat(' ', kVerbs[static_cast<size_t>(arrival)], name);
      if (saving != Saving::None)
        text += cat(saving == Saving::After ? " then" : "", " store", name);
    }
    text += '\n';
  }
  return text;
}

}  // namespace tw
