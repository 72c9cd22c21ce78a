#pragma once

namespace tw {

/// Work that the pool's threads help with.
class Job {
 public:
  /// Does what there is to do, as worker `worker` (never 0: that is the caller). A worker can come
  /// late, after the caller has finished everything, and must then find nothing to do.
  virtual void help(int worker) = 0;

 protected:
  ~Job() = default;
};

/// The process's persistent workers, shared by all models. They spin briefly between jobs, since
/// waking a sleeper takes longer than a small request, and then sleep.
namespace worker_pool {

/// Offers `job` to workers 1 to `workers - 1`, and returns at once. Returns false if another job
/// has the pool; the caller then works alone.
[[nodiscard]] bool offer(Job& job, int workers);

/// Ends a successful offer. Does not wait: a descheduled worker must not hold up the caller.
void withdraw();

/// Waits until no worker is inside `job`, which must not be on offer. Call before changing what
/// its `help` reads, or destroying it.
void wait_until_left(const Job& job);

}  // namespace worker_pool

/// Waits a little, more patiently the longer it goes on: first spins, then yields, then sleeps.
class Backoff {
 public:
  void wait();
  void reset() { rounds_ = 0; }
  /// Whether the wait has outlasted an ordinary hand-off between running workers.
  [[nodiscard]] bool is_long() const { return rounds_ >= kSpinRounds; }

 private:
  static constexpr int kSpinRounds = 160;  // A guess.
  int rounds_ = 0;
};

}  // namespace tw
