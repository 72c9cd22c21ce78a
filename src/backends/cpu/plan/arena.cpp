#include "backends/cpu/plan/arena.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "backends/cpu/plan/plan.h"

namespace tw {
namespace {

/// A best-fit allocator of offsets.
class Allocator {
 public:
  int64_t take(int64_t bytes) {
    bytes = whole_lines(bytes);
    auto best = holes_.end();
    for (auto hole = holes_.begin(); hole != holes_.end(); ++hole) {
      const bool first_found = best == holes_.end();
      // A hole at the end can grow, so it always fits, but it is the last resort.
      const bool at_end = hole->first + hole->second == end_;
      if (at_end ? first_found
                 : hole->second >= bytes && (first_found || hole->second < best->second))
        best = hole;
    }
    if (best == holes_.end()) return take_fresh(bytes);
    const auto [offset, room] = *best;
    holes_.erase(best);
    if (room > bytes) holes_[offset + bytes] = room - bytes;
    end_ = std::max(end_, offset + bytes);
    return offset;
  }

  /// Takes bytes that nothing has used.
  int64_t take_fresh(int64_t bytes) { return std::exchange(end_, end_ + whole_lines(bytes)); }

  void give_back(int64_t offset, int64_t bytes) {
    if (bytes == 0) return;
    const auto join_with_next = [&](auto hole) {
      const auto next = std::next(hole);
      if (next == holes_.end() || hole->first + hole->second != next->first) return;
      hole->second += next->second;
      holes_.erase(next);
    };
    const auto hole = holes_.emplace(offset, whole_lines(bytes)).first;
    join_with_next(hole);
    if (hole != holes_.begin()) join_with_next(std::prev(hole));
  }

  [[nodiscard]] int64_t high_water() const { return end_; }

 private:
  std::map<int64_t, int64_t> holes_;  ///< From offset to size.
  int64_t end_ = 0;
};

/// Slots for small tensors on several workers. One is reused only by a tensor of the same size and
/// writers, so its cache lines stay where they are, and only after its readers should be done, so
/// that reuse makes nobody wait.
class SmallSlots {
 public:
  /// The size, and the one worker that writes it or else -1.
  using Kind = std::pair<int64_t, int>;

  int64_t take(Kind kind, double now_ns) {
    auto& slots = free_[kind];
    if (slots.empty() || slots.begin()->first > now_ns) return allocator_.take_fresh(kind.first);
    return slots.extract(slots.begin()).mapped();
  }
  void give_back(Kind kind, int64_t offset, double free_at_ns) {
    free_[kind].emplace(free_at_ns, offset);
  }
  [[nodiscard]] int64_t high_water() const { return allocator_.high_water(); }

 private:
  Allocator allocator_;
  std::map<Kind, std::multimap<double, int64_t>> free_;
};

struct Lifetime {
  size_t last_task = 0;
  double born_at_ns = INFINITY;
  double dead_at_ns = 0;
  int writer = -1;  ///< The worker, if there is only one.
};

std::vector<Lifetime> find_lifetimes(const SizedSegment& sized,
                                     const std::vector<PlacedTask>& tasks) {
  std::vector<Lifetime> lives(sized.segment.tensors.size());
  for (size_t index = 0; index < tasks.size(); ++index) {
    const PlacedTask& task = tasks[index];
    for (const Touch& touch : task.touches) {
      Lifetime& life = lives[touch.tensor];
      life.last_task = index;
      life.dead_at_ns = std::max(life.dead_at_ns, task.finish_ns);
      if (!touch.written) continue;
      life.writer = std::isinf(life.born_at_ns) || life.writer == task.worker ? task.worker : -1;
      life.born_at_ns = std::min(life.born_at_ns, task.start_ns);
    }
  }
  return lives;
}

void for_each_touch(std::span<const PlacedTask> tasks, FunctionRef<void(const Touch&)> body) {
  for (const PlacedTask& task : tasks) {
    for (const Touch& touch : task.touches) body(touch);
  }
}

/// The dying input whose bytes the output of a unit can take over, if there is one.
std::optional<int> input_to_overwrite(const SizedSegment& sized, std::span<const PlacedTask> unit,
                                      FunctionRef<bool(int)> dies_here) {
  const int use = unit[0].tiles[0].use;
  // The byte spans of tasks that split columns overlap, so `check_plan` could not prove them safe.
  const bool by_rows = std::ranges::all_of(unit, [&](const PlacedTask& task) {
    return task.tiles.size() == 1 && task.tiles[0].use == use &&
           task.tiles[0].columns.size() == sized.columns(use);
  });
  const auto& operands = sized.segment.uses[use].operands;
  for (size_t i = 0; by_rows && i < operands.size(); ++i) {
    const auto [tensor, first] = operands[i];
    if (!sized.kernel(use).parameters[i].may_be_overwritten || first != 0 || !dies_here(tensor))
      continue;
    if (sized.bytes(tensor) == sized.bytes(sized.outputs(use)[0])) return tensor;
  }
  return std::nullopt;
}

}  // namespace

ArenaPlan plan_arena(const SizedSegment& sized, const std::vector<PlacedTask>& tasks) {
  const std::vector<Lifetime> lives = find_lifetimes(sized, tasks);
  const bool parallel =
      std::ranges::any_of(tasks, [](const PlacedTask& task) { return task.worker > 0; });
  const auto is_small = [&](int tensor) {
    return parallel && sized.bytes(tensor) <= kSmallTensorBytes;
  };
  const auto kind_of = [&](int tensor) {
    return SmallSlots::Kind(sized.bytes(tensor), lives[tensor].writer);
  };

  ArenaPlan arena{std::vector<int64_t>(lives.size(), -1)};
  std::vector<bool> released(lives.size(), false);
  Allocator large;
  SmallSlots small;
  for (size_t begin = 0, end = 0; begin < tasks.size(); begin = end) {
    while (end < tasks.size() && tasks[end].unit == tasks[begin].unit) ++end;
    const auto unit = std::span(tasks).subspan(begin, end - begin);
    const auto dies_here = [&](int tensor) {
      return arena.offsets[tensor] >= 0 && lives[tensor].last_task < end && !released[tensor];
    };
    const auto take = [&](int tensor) {
      if (is_small(tensor)) return small.take(kind_of(tensor), lives[tensor].born_at_ns);
      const std::optional<int> input = input_to_overwrite(sized, unit, dies_here);
      if (!input) return large.take(sized.bytes(tensor));
      released[*input] = true;
      return arena.offsets[*input];
    };
    for_each_touch(unit, [&](const Touch& touch) {
      if (touch.written && sized.in_arena(touch.tensor) && arena.offsets[touch.tensor] < 0)
        arena.offsets[touch.tensor] = take(touch.tensor);
    });
    for_each_touch(unit, [&](const Touch& touch) {
      const int tensor = touch.tensor;
      if (!dies_here(tensor)) return;
      released[tensor] = true;
      is_small(tensor)
          ? small.give_back(kind_of(tensor), arena.offsets[tensor], lives[tensor].dead_at_ns)
          : large.give_back(arena.offsets[tensor], sized.bytes(tensor));
    });
  }
  for (int tensor = 0; tensor < std::ssize(lives); ++tensor) {
    if (arena.offsets[tensor] >= 0 && is_small(tensor)) arena.offsets[tensor] += large.high_water();
  }
  arena.bytes = large.high_water() + small.high_water();
  return arena;
}

ScratchPlan plan_scratch(const SizedSegment& sized, const PlacedTask& task,
                         const ArenaPlan& arena) {
  // A version is the rows of a tensor from their first write to their last read. A nested chain
  // makes a new one for each of its tiles.
  struct Version {
    Interval span;
    size_t last_tile = 0;
    bool was_read = false;
    std::optional<int64_t> offset;
  };
  std::vector<Version> versions;
  std::map<int, size_t> current;
  std::vector<std::map<size_t, size_t>> version_at(task.tiles.size());  // By tile and parameter.
  for (size_t t = 0; t < task.tiles.size(); ++t) {
    const std::vector<Touch> touches = sized.touches(task.tiles[t]);
    for (size_t i = 0; i < touches.size(); ++i) {
      const Touch& touch = touches[i];
      const KernelInfo::Parameter& parameter = sized.kernel(task.tiles[t].use).parameters[i];
      if (parameter.scratch_size.defined()) {
        version_at[t][i] = versions.size();
        versions.push_back({{0, sized.sizes(parameter.scratch_size) * parameter.element_bytes}, t});
      }
      if (!sized.in_arena(touch.tensor) || arena.offsets[touch.tensor] >= 0) continue;
      const auto found = current.find(touch.tensor);
      if (touch.written && (found == current.end() || versions[found->second].was_read)) {
        current[touch.tensor] = versions.size();
        versions.emplace_back();
      } else if (found == current.end()) {
        continue;
      }
      Version& version = versions[version_at[t][i] = current[touch.tensor]];
      if (touch.written)
        version.span =
            version.span.joined({touch.span.begin / kLineBytes * kLineBytes, touch.span.end});
      version.was_read |= !touch.written;
      version.last_tile = t;
    }
  }

  ScratchPlan scratch;
  Allocator allocator;
  for (size_t t = 0; t < task.tiles.size(); ++t) {
    auto& origins = scratch.origins.emplace_back(sized.kernel(task.tiles[t].use).parameters.size());
    for (const auto& [parameter, index] : version_at[t]) {
      Version& version = versions[index];
      if (!version.offset) version.offset = allocator.take(version.span.size());
      origins[parameter] = *version.offset - version.span.begin;
    }
    for (const auto& [parameter, index] : version_at[t]) {
      const Version& version = versions[index];
      if (version.last_tile == t) allocator.give_back(*version.offset, version.span.size());
    }
  }
  scratch.bytes = allocator.high_water();
  return scratch;
}

}  // namespace tw
