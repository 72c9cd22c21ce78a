#include "backends/cpu/plan/assign.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace tw {
namespace {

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
      units_[unit].tasks.empty() ? place_kernel(unit) : place_chain(unit);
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
    constexpr int kLookAhead = 16;
    int best = *ready_.begin();
    const double idle_from = std::ranges::min(free_at_);
    auto next = ready_.begin();
    for (int seen = 0; side_by_side_ && seen < kLookAhead && next != ready_.end(); ++seen, ++next) {
      if (states_[best].inputs_at_ns <= idle_from) break;
      const bool small = sized_.bytes(sized_.outputs(units_[*next].uses.back())[0]) <=
                         costs_.target().private_bytes / 4;
      if (small && states_[*next].inputs_at_ns < states_[best].inputs_at_ns) best = *next;
    }
    return best;
  }

  void place_kernel(int unit) {
    const std::vector<Tile> shares = choose_shares(unit);
    for (int i = 0; i < std::ssize(shares); ++i) {
      const double share_ns = costs_.time_alone(shares[i]);
      const int parts =
          workers_ > 1 ? static_cast<int>(std::clamp(share_ns / CostModel::kStealableNs, 1.0, 4.0))
                       : 1;
      const std::vector<Tile> tiles =
          parts > 1 ? costs_.split(shares[i], parts) : std::vector{shares[i]};
      int worker = home_of(i, shares.size());
      for (const Tile& tile : tiles)
        worker = place({tile}, unit, share_ns / static_cast<double>(tiles.size()), worker);
    }
  }

  /// With a share for everyone, the same worker gets the same rows or weights every time.
  int home_of(int share, size_t shares) const {
    return static_cast<int>(shares) == workers_ ? share : -1;
  }

  std::vector<Tile> choose_shares(int unit) const {
    // A kernel longer than this many hand-offs loses next to nothing by being shared.
    constexpr double kBranchHandoffs = 100;
    const Tile whole = sized_.whole(units_[unit].uses[0]);
    const double whole_ns = states_[unit].whole_ns;
    const double handoff_ns = costs_.target().handoff_ns;
    double width = std::min<double>(workers_, std::max(whole_ns / (4 * handoff_ns), 2.0));
    if (side_by_side_ && whole_ns < kBranchHandoffs * handoff_ns) {
      width = std::min(
          width, std::ceil(workers_ * whole_ns / (whole_ns + std::max(ready_ns_, 0.0)) - 0.2));
    }
    if (width < 2) return {whole};
    const std::vector<Tile> shares = costs_.split(whole, static_cast<int>(width));
    const auto finish_of = [&](const Tile& tile, int worker) {
      PlacedTask task{.tiles = {tile}, .unit = unit};
      choose_worker(task, find_touches(task), worker);
      return task.start_ns + costs_.time_alone(tile);
    };
    double shared_ns = 0;
    for (int i = 0; i < std::ssize(shares); ++i)
      shared_ns = std::max(shared_ns, finish_of(shares[i], home_of(i, shares.size())));
    return shared_ns + handoff_ns < finish_of(whole, -1) ? shares : std::vector{whole};
  }

  void place_chain(int unit) {
    const auto& tasks = units_[unit].tasks;
    const int64_t count = std::ssize(tasks);
    for (int64_t i = 0; i < count; ++i) {
      place(tasks[i], unit, units_[unit].task_ns,
            count >= workers_ ? static_cast<int>(i * workers_ / count) : -1);
    }
  }

  /// Fills in what a task shares with others, and returns its largest run of weights.
  Touch find_touches(PlacedTask& task) const {
    const std::vector<int>& uses = units_[task.unit].uses;
    std::map<int, Touch> shared;
    Touch weights;
    for (const Tile& tile : task.tiles) {
      for (const Touch& touch : sized_.touches(tile)) {
        if (touch.tensor < 0 || touch.span.empty()) continue;
        if (sized_.home(touch.tensor) == SegmentTensor::Home::Constant) {
          if (touch.bytes > weights.bytes) weights = touch;
          continue;
        }
        const bool own = std::ranges::binary_search(uses, sized_.writer(touch.tensor));
        if (own && (!touch.written || (uses.size() > 1 && !outlives(sized_, touch.tensor, uses))))
          continue;
        const auto [entry, added] = shared.try_emplace(touch.tensor, touch);
        if (added) continue;
        entry->second.span = entry->second.span.joined(touch.span);
        entry->second.bytes += touch.bytes;
      }
    }
    for (const auto& [tensor, touch] : shared) task.touches.push_back(touch);
    return weights;
  }

  /// When a worker would have the task's operands: once they are written, and have crossed over.
  double start_on(const PlacedTask& task, int worker) const {
    double start_ns = free_at_[worker];
    double crossing_bytes = 0;
    for (const Touch& touch : task.touches) {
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

  /// Gives a task to `worker`, or to the one that would start it first if that is negative.
  void choose_worker(PlacedTask& task, const Touch& weights, int worker) const {
    const auto holder = last_user_.find({weights.tensor, weights.span.begin});
    const double refetch_ns =
        static_cast<double>(std::min(weights.bytes, costs_.target().private_bytes)) /
        costs_.target().cluster_bytes_per_ns;
    double best_ns = INFINITY;
    task.worker = worker;
    for (int tried = 0; worker < 0 && tried < workers_; ++tried) {
      const bool moves_weights = holder != last_user_.end() && holder->second != tried;
      const double start_ns = start_on(task, tried) + (moves_weights ? refetch_ns : 0);
      if (start_ns < best_ns) std::tie(best_ns, task.worker) = std::pair(start_ns, tried);
    }
    task.start_ns = start_on(task, task.worker);
  }

  /// Appends a task to a queue, and returns whose.
  int place(std::vector<Tile> tiles, int unit, double ns, int worker) {
    PlacedTask task{.tiles = std::move(tiles), .unit = unit};
    const Touch weights = find_touches(task);
    choose_worker(task, weights, worker);
    free_at_[task.worker] = task.finish_ns = task.start_ns + ns;
    if (weights.tensor >= 0) last_user_[{weights.tensor, weights.span.begin}] = task.worker;
    return tasks_.emplace_back(std::move(task)).worker;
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
