// The checker shares nothing with the planner but the kernels' index maps.

#include <algorithm>
#include <map>
#include <utility>

#include "backends/cpu/plan/plan.h"
#include "plan/range_map.h"
#include "plan/sized_segment.h"

namespace tw {
namespace {

/// Each task waits for earlier ones, and each queue is in the same order. The earliest unfinished
/// task is therefore always ready, and at the head of its queue.
void check_progress(const Plan& plan) {
  std::vector<int> times_queued(plan.tasks.size(), 0);
  for (const std::vector<int>& queue : plan.queues) {
    TW_ASSERT(std::ranges::is_sorted(queue), "a queue is out of order, so the plan can deadlock");
    for (const int task : queue) ++times_queued[task];
  }
  std::vector<bool> joined(plan.tasks.size(), false);
  for (const int task : plan.last_tasks) joined[task] = true;
  for (auto task = static_cast<int>(plan.tasks.size()); task-- > 0;) {
    TW_ASSERT(times_queued[task] == 1 && joined[task], "task ", task,
              " is not run and awaited once");
    for (const int earlier : plan.waits_of(plan.tasks[task])) {
      TW_ASSERT(earlier < task, "task ", task, " waits for a later one, so the plan can deadlock");
      joined[earlier] = true;
    }
  }
}

class MemoryChecker {
 public:
  MemoryChecker(const Plan& plan, const SizedSegment& sized)
      : plan_(plan), sized_(sized), seen_(plan.tasks.size(), -1) {}

  /// Replays the plan in task order. Since conflicting accesses are shown to be ordered, every
  /// other order that the waits allow reads the same values.
  void run() {
    for (task_ = 0; task_ < std::ssize(plan_.tasks); ++task_) {
      memory_.erase(Place::kScratch);
      frontier_ = {task_};
      for (const Call& call : plan_.calls_of(plan_.tasks[task_])) replay(call);
    }
  }

 private:
  struct Contents {
    int tensor = -1;
    int64_t origin = 0;  ///< The address of that tensor's first byte.
    std::vector<int> writers;
    std::vector<int> readers;
  };

  /// Searches backwards along the waits, only as far as the questions so far have needed.
  bool waits_for(int earlier) {
    while (seen_[earlier] != task_ && !frontier_.empty() && frontier_.front() > earlier) {
      std::ranges::pop_heap(frontier_);
      const int latest = frontier_.back();
      frontier_.pop_back();
      for (const int source : plan_.waits_of(plan_.tasks[latest])) {
        if (std::exchange(seen_[source], task_) == task_) continue;
        frontier_.push_back(source);
        std::ranges::push_heap(frontier_);
      }
    }
    return earlier == task_ || seen_[earlier] == task_;
  }

  void require_order(const std::vector<int>& earlier_tasks) {
    for (const int earlier : earlier_tasks)
      TW_ASSERT(waits_for(earlier), "tasks ", earlier, " and ", task_, " race");
  }

  void replay(const Call& call) {
    const KernelInfo& kernel = sized_.kernel(call.use);
    const std::vector<Touch> touches = sized_.touches(call.use, plan_.box_of(call, kernel));
    for (const bool writing : {false, true}) {
      for (int i = 0; i < call.place_count; ++i) {
        const KernelInfo::Parameter& parameter = kernel.parameters[i];
        Touch touch = touches[i];
        if (parameter.scratch_size.defined())
          touch = {-1, true, {0, sized_.sizes(parameter.scratch_size) * parameter.element_bytes}};
        Place origin = plan_.places[call.first_place + i];
        origin.offset -= sized_.segment.uses[call.use].operands[i].first;
        if (touch.written != writing || touch.span.empty() ||
            (!writing && sized_.writer(touch.tensor) < 0))
          continue;
        writing ? write(touch, origin) : read(touch, origin);
        spans_.push_back({origin.base, touch.span.shifted(origin.offset), writing,
                          parameter.may_be_overwritten});
      }
    }
    check_operands_apart();
  }

  void read(const Touch& touch, Place origin) {
    // Between the columns of a box lie bytes that another box writes, but they are this tensor's.
    memory_[origin.base].for_each(touch.span.shifted(origin.offset), [&](Contents& contents) {
      TW_ASSERT(contents.tensor == touch.tensor && contents.origin == origin.offset, "task ", task_,
                " reads tensor ", touch.tensor, " where it is not");
      require_order(contents.writers);
      if (contents.readers.empty() || contents.readers.back() != task_)
        contents.readers.push_back(task_);
    });
  }

  void write(const Touch& touch, Place origin) {
    const Interval bytes = touch.span.shifted(origin.offset);
    if (origin.base == Place::kArena || origin.base == Place::kScratch) {
      const Interval room{0,
                          origin.base == Place::kArena ? plan_.arena_bytes : plan_.scratch_bytes};
      TW_ASSERT(room.contains(bytes), "task ", task_, " writes outside its memory");
    }
    memory_[origin.base].for_each(bytes, [&](Contents& contents) {
      require_order(contents.readers);
      // Boxes of one kernel are disjoint, though the spans of their columns interleave.
      if (contents.tensor != touch.tensor || contents.origin != origin.offset) {
        require_order(contents.writers);
        contents = {touch.tensor, origin.offset};
      }
      contents.writers.push_back(task_);
    });
  }

  void check_operands_apart() {
    for (size_t i = 0; i < spans_.size(); ++i) {
      for (size_t j = 0; spans_[i].written && j < i; ++j) {
        const bool in_place = spans_[j].may_be_overwritten && spans_[j].bytes == spans_[i].bytes;
        TW_ASSERT(spans_[i].base != spans_[j].base || !spans_[i].bytes.overlaps(spans_[j].bytes) ||
                      in_place,
                  "task ", task_, " overwrites an operand of its own");
      }
    }
    spans_.clear();
  }

  struct Span {
    int base;
    Interval bytes;
    bool written;
    bool may_be_overwritten;
  };

  const Plan& plan_;
  const SizedSegment& sized_;
  std::map<int, RangeMap<Contents>> memory_;  ///< By base.
  std::vector<Span> spans_;                   ///< Of the call being replayed.
  int task_ = 0;
  std::vector<int> seen_;      ///< For each task: the latest task known to wait for it.
  std::vector<int> frontier_;  ///< A heap of tasks whose own waits are not yet followed.
};

}  // namespace

void check_plan(const Plan& plan, const Segment& segment, std::span<const KernelInfo> kernels,
                const Sizes& sizes) {
  check_progress(plan);
  const SizedSegment sized(segment, kernels, sizes);
  MemoryChecker(plan, sized).run();
}

}  // namespace tw
