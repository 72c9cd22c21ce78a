#include "backends/cpu/run/task_counter.h"

#include "base/parallel.h"

namespace tw {

void TaskCounter::run(int count, FunctionRef<void(int, int)> body) {
  static const int cores = default_workers();
  const Seat seat = team_.form(workers_, cores);
  count_ = count;
  body_ = &body;
  unfinished_.store(count, std::memory_order_relaxed);
  unclaimed_.store({seat.team, count}, std::memory_order_release);
  team_.start(*this);
  help(seat);
  for (Backoff backoff; unfinished_.load(std::memory_order_acquire) > 0;) backoff.wait();
  team_.disband();
  body_ = nullptr;
}

void TaskCounter::help(Seat seat) {
  Unclaimed left = unclaimed_.load(std::memory_order_relaxed);
  while (left.team == seat.team && left.count > 0) {
    const Unclaimed fewer{left.team, left.count - 1};
    if (!unclaimed_.compare_exchange_weak(left, fewer, std::memory_order_acquire)) continue;
    (*body_)(count_ - left.count, seat.member);
    unfinished_.fetch_sub(1, std::memory_order_release);
    left = unclaimed_.load(std::memory_order_relaxed);
  }
}

}  // namespace tw
