#include "backends/cpu/plan/assign.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

namespace tw {
namespace {

/// Tasks of one unit that go to the same worker.
struct Assignment {
  std::vector<std::vector<Tile>> tasks;
  double task_ns = 0;
  int worker = -1;  ///< Negative: whichever would start the first task soonest.
};

/// What a task touches outside its own scratch.
struct TaskOperands {
  std::vector<Touch> touches;  ///< As in PlacedTask.
  Touch weights;               ///< Its largest run of them.
};

TaskOperands operands_of(const SizedSegment& sized, const Unit& unit, std::span<const Tile> tiles) {
  const std::vector<int>& uses = unit.uses;
  std::map<int, Touch> shared;
  TaskOperands operands;
  for (const Tile& tile : tiles) {
    for (const Touch& touch : sized.touches(tile)) {
      if (touch.tensor < 0 || touch.span.empty()) continue;
      if (sized.is_constant(touch.tensor)) {
        if (touch.bytes > operands.weights.bytes) operands.weights = touch;
        continue;
      }
      const bool own = std::ranges::binary_search(uses, sized.writer(touch.tensor));
      if (own && (!touch.written || (uses.size() > 1 && !outlives(sized, touch.tensor, uses))))
        continue;
      const auto [entry, added] = shared.try_emplace(touch.tensor, touch);
      if (added) continue;
      entry->second.span = entry->second.span.joined(touch.span);
      entry->second.bytes += touch.bytes;
    }
  }
  for (const auto& [tensor, touch] : shared) operands.touches.push_back(touch);
  return operands;
}

/// A list scheduler. Its const functions decide, from the simulated run so far, and `place` and
/// `release_successors` extend that run.
class Assigner {
 public:
  Assigner(const SizedSegment& sized, const CostModel& costs, const std::vector<Unit>& units,
           int workers, bool side_by_side)
      : sized_(sized),
        costs_(costs),
        units_(units),
        workers_(workers),
        side_by_side_(side_by_side && workers > 1),
        free_at_(workers, 0),
        states_(units.size()),
        writers_(sized.segment.tensors.size()) {}

  std::vector<PlacedTask> run() {
    // The caller has a head start on the others.
    std::fill(free_at_.begin() + 1, free_at_.end(), 2 * costs_.target().handoff_ns);
    link_units();
    while (!ready_.empty()) {
      const int unit = pick_next();
      ready_.erase(unit);
      ready_ns_ -= states_[unit].whole_ns;
      const size_t first = tasks_.size();
      for (const Assignment& assignment :
           units_[unit].tasks.empty() ? divide_kernel(unit) : divide_chain(unit))
        place(unit, assignment);
      release_successors(unit, first);
    }
    return std::move(tasks_);
  }

 private:
  struct UnitState {
    std::vector<int> successors;
    int unplaced_sources = 0;
    double whole_ns = 0;
    double inputs_at_ns = 0;
  };

  void link_units() {
    std::vector<int> unit_of(sized_.segment.uses.size());
    for (int unit = 0; unit < std::ssize(units_); ++unit) {
      const Unit& contents = units_[unit];
      UnitState& state = states_[unit];
      std::set<int> sources;
      for (const int use : contents.uses) unit_of[use] = unit;
      for (const int use : contents.uses) {
        for (const auto& operand : sized_.segment.uses[use].operands) {
          if (operand.tensor >= 0 && sized_.writer(operand.tensor) >= 0)
            sources.insert(unit_of[sized_.writer(operand.tensor)]);
        }
      }
      sources.erase(unit);
      for (const int source : sources) states_[source].successors.push_back(unit);
      state.unplaced_sources = static_cast<int>(sources.size());
      state.whole_ns = contents.tasks.empty()
                           ? costs_.time_alone(sized_.whole(contents.uses[0]))
                           : contents.task_ns * static_cast<double>(contents.tasks.size());
      if (sources.empty()) make_ready(unit);
    }
  }

  void make_ready(int unit) {
    ready_.insert(unit);
    ready_ns_ += states_[unit].whole_ns;
  }

  void release_successors(int unit, size_t first_task) {
    double finish_ns = 0;
    for (size_t task = first_task; task < tasks_.size(); ++task) {
      finish_ns = std::max(finish_ns, tasks_[task].finish_ns);
      for (const Touch& touch : tasks_[task].touches) {
        if (touch.written) writers_[touch.tensor].emplace_back(task, touch);
      }
    }
    if (!side_by_side_) std::ranges::fill(free_at_, finish_ns);
    for (const int successor : states_[unit].successors) {
      UnitState& state = states_[successor];
      state.inputs_at_ns = std::max(state.inputs_at_ns, finish_ns);
      if (--state.unplaced_sources == 0) make_ready(successor);
    }
  }

  /// The next unit in order, unless a worker would idle for it while a small one could start.
  /// Large ones keep their order, which was chosen to save memory.
  int pick_next() const {
    // Guesses.
    constexpr int kLookAhead = 16;
    const int64_t small_bytes = costs_.target().private_bytes / 4;
    int best = *ready_.begin();
    const double idle_from = std::ranges::min(free_at_);
    auto next = ready_.begin();
    for (int seen = 0; side_by_side_ && seen < kLookAhead && next != ready_.end(); ++seen, ++next) {
      if (states_[best].inputs_at_ns <= idle_from) break;
      const bool small = sized_.bytes(sized_.outputs(units_[*next].uses.back())[0]) <= small_bytes;
      if (small && states_[*next].inputs_at_ns < states_[best].inputs_at_ns) best = *next;
    }
    return best;
  }

  std::vector<Assignment> divide_kernel(int unit) const {
    const std::vector<Tile> shares = choose_shares(unit);
    std::vector<Assignment> assignments(shares.size());
    for (int i = 0; i < std::ssize(shares); ++i) {
      const double share_ns = costs_.time_alone(shares[i]);
      const int parts = workers_ > 1 ? stealable_tasks(share_ns) : 1;
      auto& [tasks, task_ns, worker] = assignments[i];
      for (const Tile& tile : parts > 1 ? costs_.split(shares[i], parts) : std::vector{shares[i]})
        tasks.push_back({tile});
      task_ns = share_ns / static_cast<double>(tasks.size());
      worker = home_of(i, shares.size());
    }
    return assignments;
  }

  /// With a share for everyone, the same worker gets the same rows or weights every time.
  int home_of(int share, size_t shares) const {
    return static_cast<int>(shares) == workers_ ? share : -1;
  }

  /// A tile of the kernel for each worker that it is spread over.
  std::vector<Tile> choose_shares(int unit) const {
    // Guesses. A kernel shorter than this many hand-offs leaves workers to the other ready units,
    // in proportion to their time. Its own number is rounded up from this fraction on.
    constexpr double kBranchHandoffs = 100;
    constexpr double kRoundUpFrom = 0.2;
    const Tile whole = sized_.whole(units_[unit].uses[0]);
    const double whole_ns = states_[unit].whole_ns;
    const double handoff_ns = costs_.target().handoff_ns;
    double width = useful_workers(whole_ns, workers_, costs_.target());
    if (side_by_side_ && whole_ns < kBranchHandoffs * handoff_ns) {
      const double fair = workers_ * whole_ns / (whole_ns + std::max(ready_ns_, 0.0));
      width = std::min(width, std::ceil(fair - kRoundUpFrom));
    }
    if (width < 2) return {whole};
    const std::vector<Tile> shares = costs_.split(whole, static_cast<int>(width));
    const auto finish_of = [&](const Tile& tile, int worker) {
      const TaskOperands operands = operands_of(sized_, units_[unit], {&tile, 1});
      return start_on(operands, worker < 0 ? choose_worker(operands) : worker) +
             costs_.time_alone(tile);
    };
    double shared_ns = 0;
    for (int i = 0; i < std::ssize(shares); ++i)
      shared_ns = std::max(shared_ns, finish_of(shares[i], home_of(i, shares.size())));
    return shared_ns + handoff_ns < finish_of(whole, -1) ? shares : std::vector{whole};
  }

  std::vector<Assignment> divide_chain(int unit) const {
    const Unit& chain = units_[unit];
    const int64_t count = std::ssize(chain.tasks);
    std::vector<Assignment> assignments;
    for (int64_t i = 0; i < count; ++i) {
      const int worker = count >= workers_ ? static_cast<int>(i * workers_ / count) : -1;
      assignments.push_back({{chain.tasks[i]}, chain.task_ns, worker});
    }
    return assignments;
  }

  /// When a worker would have the task's operands: once they are written, and have crossed over.
  double start_on(const TaskOperands& operands, int worker) const {
    double start_ns = free_at_[worker];
    double crossing_bytes = 0;
    for (const Touch& touch : operands.touches) {
      for (const auto& [writer, written] : writers_[touch.tensor]) {
        const int64_t overlap = written.span.within(touch.span).size();
        if (overlap == 0) continue;
        const PlacedTask& source = tasks_[writer];
        const bool crosses = source.worker != worker;
        start_ns =
            std::max(start_ns, source.finish_ns + (crosses ? costs_.target().handoff_ns : 0));
        if (crosses)
          crossing_bytes += static_cast<double>(overlap) * density_of(written) * density_of(touch);
      }
    }
    return start_ns + costs_.crossing_time(crossing_bytes);
  }

  static double density_of(const Touch& touch) {
    return std::min(static_cast<double>(touch.bytes) / static_cast<double>(touch.span.size()), 1.0);
  }

  /// The worker that would start a task first, counting the time to fetch weights that are in
  /// another's cache.
  int choose_worker(const TaskOperands& operands) const {
    const Touch& weights = operands.weights;
    const auto holder = last_user_.find({weights.tensor, weights.span.begin});
    const double refetch_ns =
        static_cast<double>(std::min(weights.bytes, costs_.target().private_bytes)) /
        costs_.target().cluster_bytes_per_ns;
    return std::ranges::min(std::views::iota(0, workers_), {}, [&](int worker) {
      const bool moves_weights = holder != last_user_.end() && holder->second != worker;
      return start_on(operands, worker) + (moves_weights ? refetch_ns : 0);
    });
  }

  void place(int unit, const Assignment& assignment) {
    int worker = assignment.worker;
    for (const std::vector<Tile>& tiles : assignment.tasks) {
      const TaskOperands operands = operands_of(sized_, units_[unit], tiles);
      if (worker < 0) worker = choose_worker(operands);
      const double start_ns = start_on(operands, worker);
      free_at_[worker] = start_ns + assignment.task_ns;
      tasks_.push_back({tiles, operands.touches, unit, worker, start_ns, free_at_[worker]});
      const Touch& weights = operands.weights;
      if (weights.tensor >= 0) last_user_[{weights.tensor, weights.span.begin}] = worker;
    }
  }

  const SizedSegment& sized_;
  const CostModel& costs_;
  const std::vector<Unit>& units_;
  int workers_;
  bool side_by_side_;

  std::vector<PlacedTask> tasks_;
  std::vector<double> free_at_;
  std::vector<UnitState> states_;
  std::set<int> ready_;
  double ready_ns_ = 0;
  std::vector<std::vector<std::pair<size_t, Touch>>> writers_;  ///< For each tensor.
  std::map<std::pair<int, int64_t>, int> last_user_;            ///< For each run of weights.
};

}  // namespace

std::vector<PlacedTask> assign_tasks(const SizedSegment& sized, const CostModel& costs,
                                     const std::vector<Unit>& units, int workers,
                                     bool side_by_side) {
  return Assigner(sized, costs, units, workers, side_by_side).run();
}

}  // namespace tw
