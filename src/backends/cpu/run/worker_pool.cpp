#include "backends/cpu/run/worker_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <system_error>
#include <thread>

#include "backends/cpu/run/background.h"

namespace tw {
namespace {

constexpr int kMostWorkers = 1024;
/// How long an idle worker spins before it sleeps. A guess.
constexpr std::chrono::microseconds kIdleSpin{400};

/// Moves the calling thread off `core`. Linux often wakes a thread on its waker's core, and is slow
/// to separate two threads that keep yielding to each other.
void leave_core(int core, int workers) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < workers) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
}

struct alignas(64) WorkerState {
  std::atomic<const Job*> inside = nullptr;
};

struct Pool {
  std::atomic<bool> taken = false;
  std::atomic<int> started = 1;  ///< Workers, counting the caller.

  // What idle workers watch.
  alignas(64) std::atomic<uint32_t> offers = 0;
  std::atomic<Job*> job = nullptr;
  std::atomic<int> wanted = 0;
  std::atomic<int> callers_core = -1;

  alignas(64) std::atomic<int> sleepers = 0;
  std::array<WorkerState, kMostWorkers> workers;

  /// Waits for an offer after the `seen`th. Workers that were not wanted last time do not spin.
  void await_offer(uint32_t seen, bool spin) {
    Backoff backoff;
    const auto deadline = std::chrono::steady_clock::now() + kIdleSpin;
    while (offers.load() == seen) {
      if (spin && (!backoff.is_long() || std::chrono::steady_clock::now() < deadline)) {
        backoff.wait();
        continue;
      }
      ++sleepers;
      syscall(SYS_futex, &offers, FUTEX_WAIT_PRIVATE, seen, nullptr, nullptr, 0);
      --sleepers;
    }
  }

  void serve(int worker) {
    block_signals();
    while (true) {
      const uint32_t seen = offers.load();
      Job* const current = job.load();
      const bool is_wanted = worker < wanted.load();
      if (const int core = sched_getcpu(); is_wanted && core >= 0 && core == callers_core)
        leave_core(core, wanted);
      if (current != nullptr && is_wanted) {
        // A hazard pointer: publish the job, then check that it is still on offer. If it is, its
        // owner will see this worker in `wait_until_left`. If not, it may be destroyed already.
        workers[worker].inside = current;
        if (job.load() == current) current->help(worker);
        workers[worker].inside = nullptr;
      }
      await_offer(seen, is_wanted);
    }
  }

  void start_workers(int count) {
    try {
      for (; started < count; ++started) std::thread(&Pool::serve, this, started.load()).detach();
    } catch (const std::system_error&) {
      return;  // Work stealing runs the tasks of workers that do not exist.
    }
  }
};

/// Never freed, since its threads never end. A child of fork has none of them, and starts afresh.
Pool& the_pool() {
  static Pool* pool = [] {
    pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
    return new Pool;
  }();
  return *pool;
}

}  // namespace

bool worker_pool::offer(Job& job, int workers) {
  Pool& pool = the_pool();
  if (pool.taken.exchange(true, std::memory_order_acquire)) return false;
  if (workers > pool.started) pool.start_workers(std::min(workers, kMostWorkers));
  pool.wanted.store(workers, std::memory_order_relaxed);
  pool.callers_core.store(sched_getcpu(), std::memory_order_relaxed);
  pool.job.store(&job, std::memory_order_release);
  ++pool.offers;
  if (pool.sleepers > 0)
    syscall(SYS_futex, &pool.offers, FUTEX_WAKE_PRIVATE, INT32_MAX, nullptr, nullptr, 0);
  return true;
}

void worker_pool::withdraw() {
  Pool& pool = the_pool();
  pool.job = nullptr;
  pool.taken.store(false, std::memory_order_release);
}

void worker_pool::wait_until_left(const Job& job) {
  const Pool& pool = the_pool();
  Backoff backoff;
  for (int worker = 1; worker <= pool.started && worker < kMostWorkers; ++worker) {
    while (pool.workers[worker].inside == &job) backoff.wait();
  }
}

void Backoff::wait() {
  // Guesses.
  constexpr int kYieldRounds = 20'000;
  constexpr std::chrono::microseconds kSleep{20};
  if (rounds_ < kSpinRounds) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    asm volatile("isb");
#endif
  } else if (rounds_ < kYieldRounds) {
    // The thread that we wait for may need this very core.
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(kSleep);
    return;
  }
  ++rounds_;
}

}  // namespace tw
