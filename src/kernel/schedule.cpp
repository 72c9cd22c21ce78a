#include "kernel/schedule.h"

#include <algorithm>

#include "base/error.h"

namespace tw {

Schedule::Schedule(const Stage& stage) {
  for (int axis = 0; axis < stage.axes(); ++axis) loops_.push_back({axis});
}

std::vector<ScheduledLoop>::iterator Schedule::find(LoopName name) {
  const auto found = std::ranges::find_if(
      loops_, [&](const ScheduledLoop& loop) { return LoopName(loop.axis, loop.step) == name; });
  TW_ASSERT(found != loops_.end(), "axis ", name.first, " has no loop of step ", name.second);
  return found;
}

Schedule& Schedule::split(int axis, int64_t factor) {
  TW_ASSERT(factor > 1);
  loops_.insert(find({axis, 1}), {axis, factor});
  return *this;
}

Schedule& Schedule::reorder(const std::vector<LoopName>& innermost) {
  for (const LoopName& name : innermost) {
    const auto loop = find(name);
    std::rotate(loop, loop + 1, loops_.end());
  }
  return *this;
}

Schedule& Schedule::unroll(int axis, int64_t step) {
  find({axis, step})->kind = LoopKind::Unrolled;
  return *this;
}

Schedule& Schedule::vectorize(int axis) {
  find({axis, 1})->kind = LoopKind::Vector;
  return *this;
}

Schedule& Schedule::stage_accumulators(int axis) {
  staged_axis_ = axis;
  return *this;
}

Schedule& Schedule::prefetch(int buffer, int64_t distance, int shared_along) {
  prefetch_ = {buffer, distance, shared_along};
  return *this;
}

void Schedule::check(const Stage& stage) const {
  std::vector<int64_t> outer_step(stage.axes(), 0);
  std::vector<bool> fixed(stage.axes(), false);
  for (const ScheduledLoop& loop : loops_) {
    const int64_t outer = outer_step[loop.axis];
    TW_ASSERT(outer == 0 || (outer > loop.step && outer % loop.step == 0), "steps of axis ",
              loop.axis);
    if (loop.kind == LoopKind::Serial) {
      TW_ASSERT(!fixed[loop.axis], "a serial loop inside an unrolled one of the same axis");
    } else {
      TW_ASSERT(
          outer > 0 || (loop.kind == LoopKind::Unrolled && stage.extents[loop.axis].is_const()),
          "split axis ", loop.axis, " first");
      fixed[loop.axis] = true;
    }
    TW_ASSERT(loop.kind != LoopKind::Vector || &loop == &loops_.back(), "vectors go innermost");
    outer_step[loop.axis] = loop.step;
  }
}

void append(std::string& out, const Schedule& schedule) {
  for (const ScheduledLoop& loop : schedule.loops()) {
    out += cat(" i", loop.axis, '/', loop.step);
    if (loop.kind != LoopKind::Serial)
      out += loop.kind == LoopKind::Vector ? ":vector" : ":unrolled";
  }
}

}  // namespace tw
