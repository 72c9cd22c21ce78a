#include "backends/cpu/run/worker_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "base/background.h"

namespace tw {
namespace {

constexpr int kMostWorkers = 1024;
/// How long an idle worker spins before it sleeps. A guess.
constexpr std::chrono::microseconds kIdleSpin{400};

/// How long callers that overlapped are expected back. Between its requests each leaves a core idle
/// too briefly to lend it. A guess.
constexpr std::chrono::milliseconds kCrowdMemory{20};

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

/// One thread of the pool, and what it watches.
struct Worker {
  alignas(64) std::atomic<uint32_t> calls = 0;  ///< The team that called last. A futex.
  std::atomic<Job*> job = nullptr;
  std::atomic<Seat> seat;
  std::atomic<int> callers_core = -1;
  alignas(64) std::atomic<bool> is_asleep = false;
  alignas(64) std::atomic<const Job*> inside = nullptr;

  void await_call(uint32_t seen) {
    Backoff backoff;
    const auto deadline = std::chrono::steady_clock::now() + kIdleSpin;
    while (calls.load() == seen) {
      if (!backoff.is_long() || std::chrono::steady_clock::now() < deadline) {
        backoff.wait();
        continue;
      }
      is_asleep = true;
      syscall(SYS_futex, &calls, FUTEX_WAIT_PRIVATE, seen, nullptr, nullptr, 0);
      is_asleep = false;
    }
  }

  void serve() {
    block_signals();
    while (true) {
      const uint32_t seen = calls.load();
      if (Job* const current = job.load(); current != nullptr) {
        const Seat own = seat.load();
        if (const int core = sched_getcpu(); core >= 0 && core == callers_core)
          leave_core(core, own.members);
        // A hazard pointer: publish the job, then check that it is still ours. If it is, its owner
        // will see this worker in `wait_until_left`. If not, it may be destroyed already.
        inside = current;
        if (job.load() == current) current->help(own);
        inside = nullptr;
      }
      await_call(seen);
    }
  }
};

struct Pool {
  std::array<Worker, kMostWorkers> workers;
  std::atomic<int> started = 0;

  std::mutex mutex;  ///< Guards the rest.
  std::array<bool, kMostWorkers> is_lent{};
  int lent = 0;
  int callers = 0;
  int crowd = 1;  ///< The most callers at once, of late.
  std::chrono::steady_clock::time_point crowd_time;
  uint32_t teams = 0;

  /// Counts a new caller, and returns how many workers it may have.
  int admit(int members, int cores) {
    ++callers;
    if (callers > 1 || crowd > 1) {
      const auto now = std::chrono::steady_clock::now();
      if (callers >= crowd || now - crowd_time > kCrowdMemory) {
        crowd = callers;
        crowd_time = now;
      }
    }
    const int threads = std::min(std::max(cores, members), kMostWorkers);
    return std::min({members - 1, threads / crowd - 1, threads - callers - lent});
  }

  /// Whether the worker runs, as it does unless the system has no thread left for it.
  bool ensure_started(int worker) {
    try {
      for (; started <= worker; ++started) std::thread(&Worker::serve, &workers[started]).detach();
    } catch (const std::system_error&) {
      return false;
    }
    return true;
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

Seat Team::form(int members, int cores) {
  Pool& pool = the_pool();
  workers_.reserve(members);
  const std::lock_guard lock(pool.mutex);
  is_formed_ = true;
  const int allowed = pool.admit(members, cores);
  // The lowest go first, so a lone caller always has the same ones, and their caches.
  for (int worker = 0; std::ssize(workers_) < allowed; ++worker) {
    if (pool.is_lent[worker]) continue;
    if (!pool.ensure_started(worker)) break;
    pool.is_lent[worker] = true;
    ++pool.lent;
    workers_.push_back(worker);
  }
  return seat_ = {++pool.teams, 0, static_cast<uint16_t>(workers_.size() + 1)};
}

void Team::start(Job& job) const {
  Pool& pool = the_pool();
  const int core = sched_getcpu();
  for (Seat seat = seat_; const int number : workers_) {
    Worker& worker = pool.workers[number];
    ++seat.member;
    worker.callers_core.store(core, std::memory_order_relaxed);
    worker.seat.store(seat, std::memory_order_relaxed);
    worker.job.store(&job, std::memory_order_release);
    worker.calls = seat.team;
    if (worker.is_asleep)
      syscall(SYS_futex, &worker.calls, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0);
  }
}

void Team::disband() {
  if (!std::exchange(is_formed_, false)) return;
  Pool& pool = the_pool();
  for (const int worker : workers_) pool.workers[worker].job = nullptr;
  const std::lock_guard lock(pool.mutex);
  for (const int worker : workers_) pool.is_lent[worker] = false;
  pool.lent -= static_cast<int>(workers_.size());
  --pool.callers;
  workers_.clear();
}

void wait_until_left(const Job& job) {
  const Pool& pool = the_pool();
  Backoff backoff;
  for (int worker = 0; worker <= pool.started && worker < kMostWorkers; ++worker) {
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
