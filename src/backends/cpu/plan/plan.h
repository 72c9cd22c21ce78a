#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/refinement.h"
#include "base/target.h"
#include "expr/interval.h"
#include "plan/place.h"

namespace tw {

inline constexpr int64_t kLineBytes = 64;

[[nodiscard]] inline int64_t whole_lines(int64_t bytes) {
  return (bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
}

/// One call of a kernel. Its arguments are ranges of the plan's lists.
struct Call {
  KernelFunction function = nullptr;
  int use = 0;
  int first_place = 0;
  int place_count = 0;
  int first_scalar = 0;
  const LibraryKernel* library = nullptr;  ///< As in KernelInfo.
};

/// Bytes that a task prefetches as it starts. They are in another worker's cache, and a
/// kernel that met them one by one would wait for each.
struct TaskPrefetch {
  /// For one task, since the processor's own prefetcher serves longer runs. A guess.
  static constexpr int64_t kMostBytes = 24 << 10;

  Place place;
  int bytes = 0;
};

/// Calls that one worker makes without waiting for anything in between.
struct Task {
  int first_call = 0;
  int call_count = 0;
  int first_wait = 0;
  int wait_count = 0;
  int worker = 0;  ///< Whose queue it is in. Another worker may steal it.
  int first_prefetch = 0;
  int prefetch_count = 0;
};

/// A segment bound to sizes: who runs what, after what, on which bytes.
struct Plan {
  std::vector<Place> places;
  std::vector<int64_t> scalars;
  std::vector<Call> calls;
  std::vector<TaskPrefetch> prefetches;
  std::vector<int> waits;                ///< Tasks that must have finished.
  std::vector<Task> tasks;               ///< A task waits only for earlier ones.
  std::vector<std::vector<int>> queues;  ///< Each worker's tasks, in order.
  std::vector<int> last_tasks;           ///< Those that nothing waits for.

  int64_t arena_bytes = 0;
  int64_t scratch_bytes = 0;  ///< For each worker.
  int most_places = 0;        ///< Of any call.
  int launches = 1;
  double estimated_ns = 0;  ///< From the cost model.

  /// Leaves `workers` empty queues, and keeps the memory of every list.
  void clear(int workers);

  [[nodiscard]] int workers() const { return static_cast<int>(queues.size()); }
  [[nodiscard]] std::span<const int> waits_of(const Task& task) const {
    return std::span(waits).subspan(task.first_wait, task.wait_count);
  }
  [[nodiscard]] std::span<const TaskPrefetch> prefetches_of(const Task& task) const {
    return std::span(prefetches).subspan(task.first_prefetch, task.prefetch_count);
  }
  [[nodiscard]] std::vector<Interval> box_of(const Call& call, const KernelInfo& kernel) const;
  [[nodiscard]] std::span<const Call> calls_of(const Task& task) const {
    return std::span(calls).subspan(task.first_call, task.call_count);
  }
};

struct PlanOptions {
  Target target;
  int workers = 1;
  /// Run chains of kernels tile by tile, and independent kernels side by side. Without it each
  /// kernel is shared out among all workers, and a barrier follows.
  bool whole_model = true;
  Refinement refinement = Refinement::WhenRepeated;
};

/// Plans a segment for exactly one set of sizes, by interval analysis of every tile. That takes
/// milliseconds, and finds chains with borders and nested ones, which a RangePlan cannot hold.
/// Equal arguments give an identical plan.
/// It may use fewer workers than it is offered, down to the caller alone.
[[nodiscard]] Plan make_plan(const Segment& segment, std::span<const KernelInfo> kernels,
                             const Sizes& sizes, const PlanOptions& options);

/// Proves a plan sound from its final addresses and waits alone, or throws InternalError: no
/// deadlock, no two unordered tasks that touch the same bytes unless both only read, and every read
/// finds the tensor that it means, so reuse of the arena and of scratch destroys nothing.
void check_plan(const Plan& plan, const Segment& segment, std::span<const KernelInfo> kernels,
                const Sizes& sizes);

[[nodiscard]] std::string print_plan(const Plan& plan, const Segment& segment,
                                     std::span<const KernelInfo> kernels);

}  // namespace tw
