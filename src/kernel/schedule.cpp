#include "kernel/schedule.h"

#include <algorithm>

#include "base/error.h"

namespace tw {

Schedule::Schedule(const Stage& stage) {
  for (int axis = 0; axis < stage.axes(); ++axis) loops_.push_back({axis});
}

std::vector<ScheduledLoop>::iterator Schedule::find(LoopName name) {
  const int position = position_of(name);
  TW_ASSERT(position >= 0, "axis ", name.first, " has no loop of step ", name.second);
  return loops_.begin() + position;
}

Schedule& Schedule::split(int axis, int64_t factor) {
  TW_ASSERT(factor > 1);
  loops_.insert(find({axis, 1}), {axis, factor});
  return *this;
}

Schedule& Schedule::split_outermost(int axis, int64_t factor) {
  loops_.insert(std::ranges::find(loops_, axis, &ScheduledLoop::axis), {axis, factor});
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

Schedule& Schedule::prefetch(int buffer, int64_t distance, int shared_along, int64_t size) {
  prefetch_ = {buffer, distance, shared_along, size};
  return *this;
}

Schedule& Schedule::stream(const Stream& panels) {
  stream_ = panels;
  return *this;
}

Schedule& Schedule::stage_operand(int buffer, LoopName at) {
  operands_.push_back({buffer, at});
  return *this;
}

Schedule& Schedule::decode_panel(int buffer, LoopName at) {
  panel_ = {buffer, at};
  return *this;
}

Schedule& Schedule::decode_in_registers() {
  panel_.reset();
  return *this;
}

Schedule& Schedule::keep_partial_sums(int buffer, LoopName at) {
  partial_ = {buffer, at};
  return *this;
}

Schedule& Schedule::sum_in_blocks(LoopName at, DType totals) {
  blocks_ = {at, totals};
  return *this;
}

int Schedule::position_of(LoopName name) const {
  for (int position = 0; position < std::ssize(loops_); ++position) {
    if (LoopName(loops_[position].axis, loops_[position].step) == name) return position;
  }
  return -1;
}

int64_t Schedule::step_outside(int axis, size_t level) const {
  while (level-- > 0) {
    if (loops_[level].axis == axis) return loops_[level].step;
  }
  return 0;
}

void append(std::string& out, const Schedule& schedule) {
  for (const ScheduledLoop& loop : schedule.loops()) {
    out += cat(" i", loop.axis, '/', loop.step);
    if (loop.kind != LoopKind::Serial)
      out += loop.kind == LoopKind::Vector ? ":vector" : ":unrolled";
  }
  if (const auto& blocks = schedule.blocks())
    out += cat(" blocks@i", blocks->at.first, '/', blocks->at.second);
  for (const auto& [buffer, at] : schedule.staged_operands())
    out += cat(" $", buffer, "@i", at.first, '/', at.second);
}

}  // namespace tw
