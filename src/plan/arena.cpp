#include "plan/arena.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace tw {
namespace {

constexpr int64_t kLineBytes = 64;

int64_t whole_lines(int64_t bytes) { return (bytes + kLineBytes - 1) / kLineBytes * kLineBytes; }

/// A best-fit allocator of offsets.
class Allocator {
 public:
  /// Takes no bytes that were freed for a time after `now_ns`.
  int64_t take(int64_t bytes, double now_ns = INFINITY) {
    bytes = whole_lines(bytes);
    auto best = holes_.end();
    for (auto hole = holes_.begin(); hole != holes_.end(); ++hole) {
      if (hole->second.free_at_ns > now_ns) continue;
      // A hole at the end can grow, so it always fits, but it is the last resort.
      const bool at_end = hole->first + hole->second.bytes == end_;
      if (at_end ? best == holes_.end()
                 : hole->second.bytes >= bytes &&
                       (best == holes_.end() || hole->second.bytes < best->second.bytes))
        best = hole;
    }
    const int64_t offset = best == holes_.end() ? end_ : best->first;
    if (best != holes_.end()) {
      const Hole hole = best->second;
      holes_.erase(best);
      if (hole.bytes > bytes) holes_[offset + bytes] = {hole.bytes - bytes, hole.free_at_ns};
    }
    end_ = std::max(end_, offset + bytes);
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes, double free_at_ns = 0) {
    if (bytes == 0) return;
    const auto join_with_next = [&](auto hole) {
      const auto next = std::next(hole);
      if (next == holes_.end() || hole->first + hole->second.bytes != next->first) return;
      hole->second = {hole->second.bytes + next->second.bytes,
                      std::max(hole->second.free_at_ns, next->second.free_at_ns)};
      holes_.erase(next);
    };
    const auto hole = holes_.emplace(offset, Hole{whole_lines(bytes), free_at_ns}).first;
    join_with_next(hole);
    if (hole != holes_.begin()) join_with_next(std::prev(hole));
  }

  [[nodiscard]] int64_t high_water() const { return end_; }

 private:
  struct Hole {
    int64_t bytes;
    double free_at_ns;
  };
  std::map<int64_t, Hole> holes_;
  int64_t end_ = 0;
};

struct Lifetime {
  size_t last_task = 0;
  double dead_at_ns = 0;
  bool released = false;
};

/// The dying input whose bytes the output of a unit can take over, if there is one.
std::optional<int> input_to_overwrite(const SizedSegment& sized, std::span<const PlacedTask> unit,
                                      FunctionRef<bool(int)> dies_here) {
  const int use = unit[0].tiles[0].use;
  // Tasks that split columns reach across each other's rows, as far as the checker can tell.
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
  constexpr int64_t kSmallBytes = 64 << 10;
  const auto in_arena = [&](int tensor) {
    return sized.home(tensor) == SegmentTensor::Home::Arena;
  };
  std::vector<Lifetime> lives(sized.segment.tensors.size());
  for (size_t task = 0; task < tasks.size(); ++task) {
    for (const Touch& touch : tasks[task].touches) {
      Lifetime& life = lives[touch.tensor];
      life = {task, std::max(life.dead_at_ns, tasks[task].finish_ns)};
    }
  }

  ArenaPlan arena{std::vector<int64_t>(lives.size(), -1)};
  Allocator allocator;
  for (size_t begin = 0, end = 0; begin < tasks.size(); begin = end) {
    double start_ns = INFINITY;
    for (; end < tasks.size() && tasks[end].unit == tasks[begin].unit; ++end)
      start_ns = std::min(start_ns, tasks[end].start_ns);
    const auto unit = std::span(tasks).subspan(begin, end - begin);
    const auto dies_here = [&](int tensor) {
      return arena.offsets[tensor] >= 0 && lives[tensor].last_task < end && !lives[tensor].released;
    };
    for (const PlacedTask& task : unit) {
      for (const Touch& touch : task.touches) {
        if (!touch.written || !in_arena(touch.tensor) || arena.offsets[touch.tensor] >= 0) continue;
        const int64_t bytes = sized.bytes(touch.tensor);
        const std::optional<int> input = input_to_overwrite(sized, unit, dies_here);
        if (input) lives[*input].released = true;
        arena.offsets[touch.tensor] =
            input ? arena.offsets[*input]
                  : allocator.take(bytes, bytes <= kSmallBytes ? start_ns : INFINITY);
      }
    }
    for (const PlacedTask& task : unit) {
      for (const Touch& touch : task.touches) {
        if (!dies_here(touch.tensor)) continue;
        lives[touch.tensor].released = true;
        allocator.give_back(arena.offsets[touch.tensor], sized.bytes(touch.tensor),
                            lives[touch.tensor].dead_at_ns);
      }
    }
  }
  arena.bytes = allocator.high_water();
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
      if (touch.tensor < 0 || sized.home(touch.tensor) != SegmentTensor::Home::Arena ||
          arena.offsets[touch.tensor] >= 0)
        continue;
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
