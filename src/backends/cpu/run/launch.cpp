#include "backends/cpu/run/launch.h"

#include <algorithm>
#include <bit>

#include "base/parallel.h"

#include "runtime/library_kernel.h"

namespace tw {

namespace {

void prefetch(uintptr_t address, int bytes) {
  for (uintptr_t line = address & ~(kLineBytes - 1); line < address + bytes; line += kLineBytes) {
    __builtin_prefetch(std::bit_cast<const void*>(line));
  }
}

}  // namespace

UserError KernelFailure::as_error(const Plan& plan, const Segment& segment,
                                  std::span<const KernelInfo> kernels) const {
  const Expr failed = kernels[segment.uses[plan.calls[call].use].kernel].checks[check];
  return check_failure(failed.op(), failed.name(), fault.value, fault.lowest, fault.extent,
                       fault.position);
}

/// One thread's part in one request.
class Launch::Worker {
 public:
  Worker(Launch& launch, Seat seat)
      : launch_(launch),
        plan_(*launch.plan_),
        seat_(seat),
        request_(launch.request_.load(std::memory_order_acquire)) {}

  void run() {
    if (seat_.members == plan_.workers()) {
      for (const int task : plan_.queues[seat_.member]) run_own(task);
    } else {
      for (int task = 0; task < std::ssize(plan_.tasks); ++task) {
        if (plan_.tasks[task].worker * seat_.members / plan_.workers() == seat_.member)
          run_own(task);
      }
    }
    for (const int task : plan_.last_tasks) wait_until([&] { return is_done(task); });
  }

  [[nodiscard]] bool is_latest() const {
    return launch_.request_.load(std::memory_order_relaxed) == request_;
  }

 private:
  void run_own(int task) {
    wait_until([&] { return is_ready(task) || is_claimed(task); });
    try_to_run(task);
  }

  bool is_claimed(int task) const {
    return launch_.states_[task].claimed.load(std::memory_order_relaxed) >= request_;
  }
  bool is_done(int task) const {
    return launch_.states_[task].done.load(std::memory_order_acquire) >= request_;
  }
  bool is_ready(int task) const {
    return std::ranges::all_of(plan_.waits_of(plan_.tasks[task]),
                               [&](int earlier) { return is_done(earlier); });
  }

  bool try_to_run(int task) {
    TaskState& state = launch_.states_[task];
    uint64_t before = state.claimed.load(std::memory_order_relaxed);
    if (before >= request_ || !state.claimed.compare_exchange_strong(before, request_))
      return false;
    for (const TaskPrefetch& fetch : plan_.prefetches_of(plan_.tasks[task]))
      prefetch(launch_.bases_[fetch.place.base] + fetch.place.offset, fetch.bytes);
    launch_.execute(plan_.calls_of(plan_.tasks[task]), seat_.member);
    state.done.store(request_, std::memory_order_release);
    return true;
  }

  /// Work stealing slows the other workers down, so it starts only after a long wait. It then goes
  /// on for as long as it finds tasks, which it does when their owner has lost its core.
  template <typename Condition>
  void wait_until(const Condition& holds) {
    for (Backoff backoff; !holds();) {
      if (stealing_ || backoff.is_long()) stealing_ = steal();
      stealing_ ? backoff.reset() : backoff.wait();
    }
  }

  bool steal() {
    const int count = static_cast<int>(plan_.tasks.size());
    while (first_unclaimed_ < count && is_claimed(first_unclaimed_)) ++first_unclaimed_;
    constexpr int kLooksPerWorker = 16;  // A guess.
    int looks_left = kLooksPerWorker * plan_.workers();
    for (int task = first_unclaimed_; task < count && looks_left > 0; ++task) {
      if (is_claimed(task)) continue;
      if (is_ready(task) && try_to_run(task)) return true;
      --looks_left;
    }
    return false;
  }

  Launch& launch_;
  const Plan& plan_;
  Seat seat_;
  uint64_t request_;
  int first_unclaimed_ = 0;
  bool stealing_ = false;
};

Launch::~Launch() { wait_until_left(*this); }

void Launch::set_plan(std::shared_ptr<const Plan> plan) {
  wait_until_left(*this);
  if (plan != nullptr && plan->workers() > 1 && plan->tasks.size() > states_.size())
    states_ = std::vector<TaskState>(std::bit_ceil(plan->tasks.size()));
  plan_ = std::move(plan);
}

int64_t Launch::worker_bytes() const {
  const int64_t arguments = plan_->most_places * static_cast<int64_t>(sizeof(void*));
  return plan_->scratch_bytes + whole_lines(arguments);
}

int64_t Launch::memory_bytes() const {
  return plan_->arena_bytes + plan_->workers() * worker_bytes();
}

std::optional<KernelFailure> Launch::run(std::span<uintptr_t> bases, std::byte* memory,
                                         Trace::Call* timings) {
  bases[Place::kAbsolute] = 0;
  bases[Place::kArena] = reinterpret_cast<uintptr_t>(memory);
  bases_ = bases.data();
  memory_ = memory;
  timings_ = timings;
  texts_ = TextArena::current();
  failed_.store(false, std::memory_order_relaxed);
  if (plan_->workers() == 1) {
    execute(plan_->calls, 0);
  } else {
    run_with_team();
  }
  if (failed_.load(std::memory_order_relaxed)) return failure_;
  return std::nullopt;
}

void Launch::run_with_team() {
  static const int cores = default_workers();
  const bool is_new = !team_.is_formed();
  if (is_new) {
    seat_ = team_.form(plan_->workers(), cores);
    team_number_.store(seat_.team, std::memory_order_relaxed);
  }
  if (seat_.members == 1) {
    execute(plan_->calls, 0);
  } else {
    request_.fetch_add(1, std::memory_order_release);
    if (is_new) team_.start(*this);
    Worker(*this, seat_).run();
  }
  if (!in_series_.load(std::memory_order_relaxed)) team_.disband();
}

Launch::Series::Series(Launch& launch) : launch_(launch) {
  launch_.in_series_.store(true, std::memory_order_relaxed);
}

Launch::Series::~Series() {
  launch_.in_series_.store(false, std::memory_order_relaxed);
  launch_.team_.disband();
}

/// A worker reads a run's addresses only after it has claimed one of that run's tasks, and the
/// caller changes them only once all of those are done. So a worker may miss any number of runs.
/// It takes no part in a later team's run, in which another thread has its seat and its scratch.
void Launch::help(Seat seat) {
  for (bool stays = true; stays;) {
    Worker current(*this, seat);
    if (team_number_.load(std::memory_order_relaxed) != seat.team) return;
    current.run();
    Backoff backoff;
    while ((stays = in_series_.load(std::memory_order_relaxed) &&
                    team_number_.load(std::memory_order_relaxed) == seat.team) &&
           current.is_latest())
      backoff.wait();
  }
}

void Launch::execute(std::span<const Call> calls, int worker) {
  std::byte* const scratch = memory_ + plan_->arena_bytes + worker * worker_bytes();
  auto* const arguments = reinterpret_cast<uintptr_t*>(scratch + plan_->scratch_bytes);
  for (const Call& call : calls) {
    if (failed_.load(std::memory_order_relaxed)) return;
    for (int i = 0; i < call.place_count; ++i) {
      const Place& place = plan_->places[call.first_place + i];
      // An address may lie outside its allocation until the kernel adds its subscripts.
      const uintptr_t base =
          place.base == Place::kScratch ? reinterpret_cast<uintptr_t>(scratch) : bases_[place.base];
      arguments[i] = base + static_cast<uintptr_t>(place.offset);
    }
    const auto number = static_cast<int>(&call - plan_->calls.data());
    const int64_t start_ns = timings_ != nullptr ? Trace::now_ns() : 0;
    Fault fault;
    int check = 0;
    const auto* const buffers = reinterpret_cast<void* const*>(arguments);
    if (call.library == nullptr) {
      check = call.function(buffers, plan_->scalars.data() + call.first_scalar, &fault);
    } else {
      call_library(call, buffers);
    }
    if (timings_ != nullptr) {
      timings_[number].end_ns = Trace::now_ns();
      timings_[number].start_ns = start_ns;
      timings_[number].track = worker;
    }
    if (check != 0 && !failed_.exchange(true)) failure_ = {number, check - 1, fault};
  }
}

void Launch::call_library(const Call& call, void* const* buffers) {
  const TextArena::Use use(texts_);
  try {
    call.library->run(buffers, plan_->scalars.data() + call.first_scalar);
  } catch (...) {
    if (!failed_.exchange(true))
      failure_ = {.call = static_cast<int>(&call - plan_->calls.data()),
                  .thrown = std::current_exception()};
  }
}

}  // namespace tw
