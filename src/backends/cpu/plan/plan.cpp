#include "backends/cpu/plan/plan.h"

#include <algorithm>
#include <map>

#include "backends/cpu/plan/arena.h"
#include "plan/range_map.h"

namespace tw {
namespace {

double finish_of(const std::vector<PlacedTask>& tasks) {
  return tasks.empty() ? 0 : std::ranges::max(tasks, {}, &PlacedTask::finish_ns).finish_ns;
}

std::vector<PlacedTask> schedule_on(const SizedSegment& sized, const CostModel& costs, int workers,
                                    bool whole_model) {
  std::vector<Unit> units;
  if (whole_model) {
    units = form_chains(sized, costs, workers);
  } else {
    for (const int use : sized.uses()) units.push_back({{use}});
  }
  return assign_tasks(sized, costs, units, workers, whole_model);
}

std::vector<PlacedTask> schedule_tasks(const SizedSegment& sized, const PlanOptions& options) {
  // A guess: a request this long always repays its workers, so no serial plan is tried.
  constexpr double kClearlyParallelNs = 200'000;
  const CostModel costs(sized, options.target);
  std::vector<PlacedTask> parallel =
      schedule_on(sized, costs, options.workers, options.whole_model);
  if (options.workers == 1 || finish_of(parallel) > kClearlyParallelNs) return parallel;
  std::vector<PlacedTask> serial = schedule_on(sized, costs, 1, options.whole_model);
  return repays_workers(finish_of(parallel), finish_of(serial), options.target)
             ? std::move(parallel)
             : std::move(serial);
}

/// Writes placed tasks in their final form.
class PlanWriter {
 public:
  PlanWriter(const SizedSegment& sized, ArenaPlan arena)
      : sized_(sized), arena_(std::move(arena)) {}

  Plan write(const std::vector<PlacedTask>& tasks, bool barriers) {
    plan_.arena_bytes = arena_.bytes;
    plan_.estimated_ns = finish_of(tasks);
    plan_.queues.resize(1);
    std::vector<int> previous_unit;
    int shared_units = 0;
    for (size_t begin = 0, end = 0; begin < tasks.size(); begin = end) {
      std::vector<int> unit;
      for (; end < tasks.size() && tasks[end].unit == tasks[begin].unit; ++end) {
        unit.push_back(static_cast<int>(end));
        add_task(tasks[end], barriers ? previous_unit : conflicts_of(tasks[end]));
      }
      if (!barriers) record_touches(tasks, unit);
      shared_units += unit.size() > 1 ? 1 : 0;
      previous_unit = std::move(unit);
    }
    if (barriers) plan_.launches = std::max(shared_units, 1);

    std::vector<bool> awaited(tasks.size(), false);
    for (const int task : plan_.waits) awaited[task] = true;
    for (int task = 0; task < std::ssize(tasks); ++task) {
      if (!awaited[task]) plan_.last_tasks.push_back(task);
    }
    return std::move(plan_);
  }

 private:
  /// The tasks that have touched some bytes since a unit last began to overwrite them.
  struct History {
    std::vector<int> writers;
    std::vector<int> readers;
  };

  Place place_of(int tensor) const {
    if (!sized_.in_arena(tensor)) return fixed_place(sized_.segment.tensors[tensor]);
    return {Place::kArena, arena_.offsets[tensor]};
  }

  template <typename Body>
  void for_history(const Touch& touch, const Body& body) {
    if (sized_.writer(touch.tensor) < 0) return;
    const Place place = place_of(touch.tensor);
    histories_[place.base].for_each(touch.span.shifted(place.offset), body);
  }

  /// The tasks that write what this one reads, or still need the bytes that it overwrites.
  std::vector<int> conflicts_of(const PlacedTask& task) {
    std::vector<int> earlier;
    for (const Touch& touch : task.touches) {
      for_history(touch, [&](const History& history) {
        // Readers have waited for the writers already.
        const auto& others =
            touch.written && !history.readers.empty() ? history.readers : history.writers;
        earlier.insert(earlier.end(), others.begin(), others.end());
      });
    }
    // Latest first: once that one is done, the others most likely are.
    std::ranges::sort(earlier, std::greater());
    earlier.erase(std::unique(earlier.begin(), earlier.end()), earlier.end());
    return earlier;
  }

  void record_touches(const std::vector<PlacedTask>& tasks, const std::vector<int>& unit) {
    const auto for_touches = [&](bool written, const auto& body) {
      for (const int task : unit) {
        for (const Touch& touch : tasks[task].touches) {
          if (touch.written == written) body(task, touch);
        }
      }
    };
    for_touches(false, [&](int task, const Touch& touch) {
      for_history(touch, [&](History& history) { history.readers.push_back(task); });
    });
    for_touches(true, [&](int, const Touch& touch) {
      const Place place = place_of(touch.tensor);
      histories_[place.base].assign(touch.span.shifted(place.offset), {});
    });
    for_touches(true, [&](int task, const Touch& touch) {
      for_history(touch, [&](History& history) { history.writers.push_back(task); });
    });
  }

  void add_prefetches(const PlacedTask& task) {
    int64_t room = TaskPrefetch::kMostBytes;
    for (const Touch& touch : task.touches) {
      auto& writes = writes_[touch.tensor];
      if (touch.written) writes.emplace_back(task.worker, touch.span);
      if (touch.written || touch.bytes * 2 < touch.span.size()) continue;
      Interval foreign;
      for (const auto& [worker, span] : writes) {
        if (worker != task.worker) foreign = foreign.joined(span.within(touch.span));
      }
      if (foreign.empty() || foreign.size() > room) continue;
      room -= foreign.size();
      const Place place = place_of(touch.tensor);
      plan_.prefetches.push_back(
          {{place.base, place.offset + foreign.begin}, static_cast<int>(foreign.size())});
    }
  }

  void add_task(const PlacedTask& placed, const std::vector<int>& waits) {
    Task task{static_cast<int>(plan_.calls.size()), 0, static_cast<int>(plan_.waits.size()),
              static_cast<int>(waits.size()), placed.worker};
    const ScratchPlan scratch = plan_scratch(sized_, placed, arena_);
    plan_.scratch_bytes = std::max(plan_.scratch_bytes, scratch.bytes);
    for (size_t i = 0; i < placed.tiles.size(); ++i) add_calls(placed.tiles[i], scratch.origins[i]);
    task.call_count = static_cast<int>(plan_.calls.size()) - task.first_call;
    task.first_prefetch = static_cast<int>(plan_.prefetches.size());
    add_prefetches(placed);
    task.prefetch_count = static_cast<int>(plan_.prefetches.size()) - task.first_prefetch;
    plan_.waits.insert(plan_.waits.end(), waits.begin(), waits.end());
    if (task.worker >= plan_.workers()) plan_.queues.resize(task.worker + 1);
    plan_.queues[task.worker].push_back(static_cast<int>(plan_.tasks.size()));
    plan_.tasks.push_back(task);
  }

  void add_calls(const Tile& tile, const std::vector<std::optional<int64_t>>& scratch_origins) {
    const KernelInfo& kernel = sized_.kernel(tile.use);
    const auto& operands = sized_.segment.uses[tile.use].operands;
    Call call{kernel.function, tile.use, static_cast<int>(plan_.places.size()),
              static_cast<int>(operands.size())};
    call.library = kernel.library.get();
    plan_.most_places = std::max(plan_.most_places, call.place_count);
    for (size_t i = 0; i < operands.size(); ++i) {
      Place place;
      if (operands[i].tensor >= 0) place = place_of(operands[i].tensor);
      if (scratch_origins[i]) place = {Place::kScratch, *scratch_origins[i]};
      plan_.places.push_back({place.base, place.offset + operands[i].first});
    }
    sized_.for_each_box(tile, [&](std::span<const Interval> box) {
      call.first_scalar = static_cast<int>(plan_.scalars.size());
      for (const Interval& range : box)
        plan_.scalars.insert(plan_.scalars.end(), {range.begin, range.end});
      for (const Expr size : kernel.sizes) plan_.scalars.push_back(sized_.sizes(size));
      plan_.calls.push_back(call);
    });
  }

  const SizedSegment& sized_;
  ArenaPlan arena_;
  Plan plan_;
  std::map<int, RangeMap<History>> histories_;  ///< By base.
  /// For each tensor: which workers wrote which of its bytes.
  std::map<int, std::vector<std::pair<int, Interval>>> writes_;
};

}  // namespace

void Plan::clear(int workers) {
  const auto clear_all = [](auto&... lists) { (lists.clear(), ...); };
  clear_all(places, scalars, calls, prefetches, waits, tasks, last_tasks);
  queues.resize(workers);
  for (std::vector<int>& queue : queues) queue.clear();
  arena_bytes = scratch_bytes = most_places = 0;
  launches = 1;
  estimated_ns = 0;
}

std::vector<Interval> Plan::box_of(const Call& call, const KernelInfo& kernel) const {
  std::vector<Interval> box;
  for (size_t axis = 0; axis < kernel.grid.size(); ++axis) {
    box.push_back(
        {scalars[call.first_scalar + 2 * axis], scalars[call.first_scalar + 2 * axis + 1]});
  }
  return box;
}

Plan make_plan(const Segment& segment, std::span<const KernelInfo> kernels, const Sizes& sizes,
               const PlanOptions& options) {
  const SizedSegment sized(segment, kernels, sizes);
  const std::vector<PlacedTask> tasks = schedule_tasks(sized, options);
  return PlanWriter(sized, plan_arena(sized, tasks)).write(tasks, !options.whole_model);
}

std::string print_plan(const Plan& plan, const Segment& segment,
                       std::span<const KernelInfo> kernels) {
  std::string out =
      cat(plan.tasks.size(), " tasks on ", plan.workers(), " workers, arena ", plan.arena_bytes,
          " bytes, scratch ", plan.scratch_bytes, " bytes a worker, estimated ",
          static_cast<int64_t>(plan.estimated_ns), " ns\n");
  for (size_t index = 0; index < plan.tasks.size(); ++index) {
    const Task& task = plan.tasks[index];
    const std::span<const int> waits = plan.waits_of(task);
    out += cat("task ", index, " on worker ", task.worker, " after ",
               std::vector(waits.begin(), waits.end()), '\n');
    for (const Call& call : plan.calls_of(task)) {
      const KernelUse& use = segment.uses[call.use];
      out += call.library != nullptr ? "  library call" : cat("  kernel ", use.kernel);
      for (const Interval& range : plan.box_of(call, kernels[use.kernel]))
        out += cat(' ', range.begin, ':', range.end);
      out += cat("  ", use.name, '\n');
    }
  }
  return out;
}

}  // namespace tw
