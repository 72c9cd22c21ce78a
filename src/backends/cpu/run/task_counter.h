#pragma once

#include <atomic>

#include "backends/cpu/run/worker_pool.h"
#include "base/function_ref.h"

namespace tw {

/// Runs independent tasks that have no plan: each worker takes the next from a shared counter. One
/// thread at a time may call it, and that thread alone can finish them.
class TaskCounter final : private Job {
 public:
  explicit TaskCounter(int workers) : workers_(workers) {}
  TaskCounter(const TaskCounter&) = delete;
  TaskCounter& operator=(const TaskCounter&) = delete;
  ~TaskCounter() { wait_until_left(*this); }

  /// Returns once `body`, which must not throw, has run for every task below `count`.
  void run(int count, FunctionRef<void(int task, int worker)> body);

 private:
  /// With the team's number, since in a later team another thread has a late worker's seat.
  struct alignas(8) Unclaimed {
    uint32_t team;
    int count;
  };

  void help(Seat seat) override;

  const int workers_;
  Team team_;
  // A worker reads these only after it has claimed a task, so it may come any number of runs late.
  int count_ = 0;
  const FunctionRef<void(int, int)>* body_ = nullptr;
  alignas(64) std::atomic<Unclaimed> unclaimed_;
  alignas(64) std::atomic<int> unfinished_ = 0;
};

}  // namespace tw
