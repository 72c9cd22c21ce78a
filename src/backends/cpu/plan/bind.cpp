#include "backends/cpu/plan/bind.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "plan/sized_segment.h"

namespace tw {

class Binder::Writer {
 public:
  Binder& space;
  const RangePlan& range;
  const Outline& outline;
  std::span<const KernelInfo> kernels;
  std::span<const int64_t> values;
  const Target& target;
  int workers;
  Plan& plan;

  /// Sets the offset of each room, and returns their total size. A room that is `by_share` holds
  /// `most` of its tensor's `shares`.
  int64_t lay_out(const std::vector<RangePlan::Room>& rooms, int64_t most, int64_t shares,
                  Dims& offsets) const {
    int64_t end = 0;
    offsets.clear();
    for (const RangePlan::Room& room : rooms) {
      const int64_t bytes = room.size(values);
      offsets.push_back(end);
      end += whole_lines(room.by_share ? bytes / shares * most : bytes);
    }
    return end;
  }

  void add_unit(const RangePlan::Unit& unit, const Cut& cut) {
    int64_t shares = 0;
    for (const Formula count : unit.shares) shares = std::gcd(shares, values[count]);
    shares = std::max<int64_t>(shares, 1);
    const bool is_chain = unit.end - unit.begin > 1;
    const int64_t down = is_chain ? std::min(cut.down, shares) : cut.down;
    const int64_t tasks = is_chain ? down : down * cut.across;
    plan.scratch_bytes =
        std::max(plan.scratch_bytes,
                 lay_out(unit.scratch, (shares + down - 1) / down, shares, space.scratch_offsets_));

    Task task = with_waits(unit);
    BoundUnit bound{static_cast<int>(plan.tasks.size()), 0, tasks == 1 ? first_to_start(unit) : -1};
    if (!is_chain && down == 1) add_prefetches(unit.begin, bound.worker, task);
    const int first_place = is_chain ? 0 : add_places(unit, unit.begin, 0, 1);
    for (int64_t index = 0; index < tasks; ++index) {
      task.first_call = static_cast<int>(plan.calls.size());
      if (is_chain) {
        add_shares(unit, part_of({0, shares}, index, tasks), shares);
      } else {
        const Outline::Kind& kind = kind_of(unit.begin);
        add_tile(unit.begin, first_place, part_of({0, values[kind.rows]}, index / cut.across, down),
                 part_of({0, values[kind.columns]}, index % cut.across, cut.across));
      }
      task.call_count = static_cast<int>(plan.calls.size()) - task.first_call;
      // With a share for everyone, the same worker gets the same rows or weights every time.
      task.worker = tasks == 1
                        ? bound.worker
                        : static_cast<int>(index * std::min<int64_t>(workers, tasks) / tasks);
      double& clock = space.free_at_ns_[task.worker];
      const bool waited = index > 0 && plan.tasks.back().worker == task.worker;
      clock = (waited ? clock : start_on(unit, task.worker)) + cut.ns / static_cast<double>(tasks);
      bound.finish_ns = std::max(bound.finish_ns, clock);
      if (!unit.awaited) plan.last_tasks.push_back(static_cast<int>(plan.tasks.size()));
      plan.queues[task.worker].push_back(static_cast<int>(plan.tasks.size()));
      plan.tasks.push_back(task);
    }
    bound.end_task = static_cast<int>(plan.tasks.size());
    plan.estimated_ns = std::max(plan.estimated_ns, bound.finish_ns);
    space.units_.push_back(bound);
  }

 private:
  [[nodiscard]] const Outline::Kind& kind_of(int entry) const {
    return outline.kinds[outline.entries[entry].kind];
  }

  /// All the tasks of a unit share one list of waits.
  Task with_waits(const RangePlan::Unit& unit) {
    Task task{.first_wait = static_cast<int>(plan.waits.size())};
    for (const int earlier : unit.waits) {
      const BoundUnit& bound = space.units_[earlier];
      for (int other = bound.end_task; other-- > bound.first_task;) plan.waits.push_back(other);
    }
    task.wait_count = static_cast<int>(plan.waits.size()) - task.first_wait;
    return task;
  }

  [[nodiscard]] double start_on(const RangePlan::Unit& unit, int worker) const {
    double start_ns = space.free_at_ns_[worker];
    for (const int earlier : unit.waits) {
      const BoundUnit& bound = space.units_[earlier];
      start_ns =
          std::max(start_ns, bound.finish_ns + (bound.worker == worker ? 0 : target.handoff_ns));
    }
    return start_ns;
  }

  /// The worker that ran the unit's latest source, unless the first idle one would clearly start
  /// sooner.
  [[nodiscard]] int first_to_start(const RangePlan::Unit& unit) const {
    const auto idle =
        static_cast<int>(std::ranges::min_element(space.free_at_ns_) - space.free_at_ns_.begin());
    const int near = unit.waits.empty() ? 0 : std::max(space.units_[unit.waits[0]].worker, 0);
    return idle != near && start_on(unit, idle) + target.handoff_ns < start_on(unit, near) ? idle
                                                                                           : near;
  }

  /// Prefetches the small operands that another worker wrote. For tasks that read all the rows.
  void add_prefetches(int entry, int worker, Task& task) {
    task.first_prefetch = static_cast<int>(plan.prefetches.size());
    int64_t room = TaskPrefetch::kMostBytes;
    for (const RangePlan::Address& address : range.addresses_of(entry)) {
      if (address.source < 0 || address.place.base != Place::kArena) continue;
      const int64_t bytes = values[address.bytes];
      if (bytes > room || (worker >= 0 && space.units_[address.source].worker == worker)) continue;
      room -= bytes;
      plan.prefetches.push_back(
          {{Place::kArena, space.arena_offsets_[address.room]}, static_cast<int>(bytes)});
    }
    task.prefetch_count = static_cast<int>(plan.prefetches.size()) - task.first_prefetch;
  }

  /// A task's scratch holds a tensor from its share `first` on. Returns the first place.
  int add_places(const RangePlan::Unit& unit, int entry, int64_t first, int64_t shares) {
    const auto first_place = static_cast<int>(plan.places.size());
    for (const RangePlan::Address& address : range.addresses_of(entry)) {
      Place& place = plan.places.emplace_back(address.place);
      if (place.base == Place::kArena) place.offset += space.arena_offsets_[address.room];
      if (place.base != Place::kScratch) continue;
      place.offset += space.scratch_offsets_[address.room];
      if (unit.scratch[address.room].by_share)
        place.offset -= values[address.bytes] / shares * first;
    }
    return first_place;
  }

  void add_shares(const RangePlan::Unit& unit, Interval part, int64_t shares) {
    for (int entry = unit.begin; entry < unit.end; ++entry) {
      const Outline::Kind& kind = kind_of(entry);
      const int64_t rows = values[kind.rows] / shares;
      add_tile(entry, add_places(unit, entry, part.begin, shares),
               {part.begin * rows, part.end * rows}, {0, values[kind.columns]});
    }
  }

  void add_tile(int entry, int first_place, Interval rows, Interval columns) {
    const Outline::Kind& kind = kind_of(entry);
    if (values[kind.traffic.written] == 0) return;
    const KernelInfo& kernel = kernels[kind.kernel];
    Call call{kernel.function, outline.entries[entry].use, first_place,
              static_cast<int>(range.addresses_of(entry).size())};
    call.library = kernel.library.get();
    plan.most_places = std::max(plan.most_places, call.place_count);
    const auto add_call = [&](std::span<const Interval> box) {
      call.first_scalar = static_cast<int>(plan.scalars.size());
      for (const Interval& side : box) {
        plan.scalars.push_back(side.begin);
        plan.scalars.push_back(side.end);
      }
      for (const Formula size : kind.scalars) plan.scalars.push_back(values[size]);
      plan.calls.push_back(call);
    };
    // Most grids have one axis of rows and at most one of columns, so that a tile is a box.
    if (kernel.row_axes == 1 && kind.counts.size() <= 2) {
      const std::array<Interval, 2> box = {rows, columns};
      if (!rows.empty() && !columns.empty()) add_call(std::span(box).first(kind.counts.size()));
      return;
    }
    space.counts_.clear();
    for (const Formula count : kind.counts) space.counts_.push_back(values[count]);
    for_each_box(space.counts_, kernel.row_axes, rows, columns, add_call);
  }
};

void Binder::bind(const RangePlan& range, const Outline& outline,
                  std::span<const KernelInfo> kernels, std::span<const int64_t> values,
                  const Cuts& cuts, const PlanOptions& options, Plan& plan) {
  plan.clear(cuts.workers);
  units_.clear();
  // The caller has a head start on the others.
  free_at_ns_.assign(cuts.workers, 2 * options.target.handoff_ns);
  free_at_ns_[0] = 0;
  Writer writer{*this, range, outline, kernels, values, options.target, cuts.workers, plan};
  plan.arena_bytes = writer.lay_out(range.arena, 1, 1, arena_offsets_);
  for (size_t unit = 0; unit < range.units.size(); ++unit)
    writer.add_unit(range.units[unit], cuts.units[unit]);

  while (plan.workers() > 1 && plan.queues.back().empty()) plan.queues.pop_back();
  if (!options.whole_model) {
    const auto is_shared = [](const BoundUnit& unit) { return unit.worker < 0; };
    plan.launches = std::max(static_cast<int>(std::ranges::count_if(units_, is_shared)), 1);
  }
}

}  // namespace tw
