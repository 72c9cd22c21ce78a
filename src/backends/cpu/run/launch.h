#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "backends/cpu/plan/plan.h"
#include "backends/cpu/run/worker_pool.h"
#include "base/text_arena.h"

namespace tw {

/// A check that failed in a kernel, or what a library call threw.
struct KernelFailure {
  int call = 0;
  int check = 0;  ///< Its position in KernelInfo::checks.
  Fault fault;
  std::exception_ptr thrown;

  /// Of a check.
  [[nodiscard]] UserError as_error(const Plan& plan, const Segment& segment,
                                   std::span<const KernelInfo> kernels) const;
};

/// Runs a plan, again and again. One thread at a time may call it.
///
/// Each worker goes down its own queue, and waits only for the tasks that the next one needs. A
/// worker that has waited long does work stealing: it claims any task that is ready, atomically.
/// So the caller alone can finish a request. A team with fewer members than the plan has workers
/// joins neighbouring queues.
class Launch final : private Job {
 public:
  Launch() = default;
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch();

  /// Waits until no worker reads the plan that it had. `plan` may be null.
  void set_plan(std::shared_ptr<const Plan> plan);
  [[nodiscard]] const Plan* plan() const { return plan_.get(); }

  /// The memory that `run` needs: the arena, and each worker's scratch and arguments.
  [[nodiscard]] int64_t memory_bytes() const;

  /// Runs every task, allocating nothing. `bases` has an address for each Place::base; those of the
  /// arena and of absolute addresses are filled in here. After a failed check the remaining tasks
  /// are skipped. Library calls leave their text in the caller's TextArena.
  /// `timings`, if not null, has an entry for each call, which gets its worker and its times.
  std::optional<KernelFailure> run(std::span<uintptr_t> bases, std::byte* memory,
                                   Trace::Call* timings = nullptr);

  /// While this lives, the workers stay with the launch and wait for its next `run`, so that all
  /// the runs are one launch. The end of each run is a barrier. The plan must not change meanwhile.
  class Series {
   public:
    explicit Series(Launch& launch);
    Series(const Series&) = delete;
    Series& operator=(const Series&) = delete;
    ~Series();

   private:
    Launch& launch_;
  };

 private:
  /// The numbers of the last requests in which the task was claimed and done. So nothing needs
  /// resetting, and to a worker left over from an earlier request all seems done. They have a cache
  /// line each, so that those who watch one do not slow the claim of the other.
  struct TaskState {
    alignas(64) std::atomic<uint64_t> claimed = 0;
    alignas(64) std::atomic<uint64_t> done = 0;
  };
  class Worker;

  void help(Seat seat) override;
  void run_with_team();
  void execute(std::span<const Call> calls, int worker);
  void call_library(const Call& call, void* const* buffers);
  [[nodiscard]] int64_t worker_bytes() const;

  std::shared_ptr<const Plan> plan_;
  std::vector<TaskState> states_;
  // Only the caller uses these.
  Team team_;
  Seat seat_;
  // What workers watch between the runs of a series.
  alignas(64) std::atomic<uint64_t> request_ = 0;
  std::atomic<uint32_t> team_number_ = 0;
  std::atomic<bool> in_series_ = false;
  alignas(64) const uintptr_t* bases_ = nullptr;
  std::byte* memory_ = nullptr;
  Trace::Call* timings_ = nullptr;
  TextArena* texts_ = nullptr;
  std::atomic<bool> failed_ = false;
  KernelFailure failure_;
};

}  // namespace tw
