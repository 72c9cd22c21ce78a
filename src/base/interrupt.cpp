#include "base/interrupt.h"

#include <ctime>
#include <utility>

namespace tw {
namespace {

thread_local InterruptScope* innermost_interrupt_scope = nullptr;

int64_t coarse_milliseconds() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

InterruptScope::InterruptScope(bool (*should_stop)())
    : should_stop_(should_stop), enclosing_(std::exchange(innermost_interrupt_scope, this)) {}

InterruptScope::~InterruptScope() { innermost_interrupt_scope = enclosing_; }

void check_interrupt() {
  constexpr int64_t kIntervalMs = 100;
  InterruptScope* const scope = innermost_interrupt_scope;
  if (scope == nullptr) return;
  const int64_t now = coarse_milliseconds();
  if (now < scope->next_question_ms_) return;
  const bool is_first = std::exchange(scope->next_question_ms_, now + kIntervalMs) == 0;
  if (!is_first && scope->should_stop_()) throw Interrupted();
}

}  // namespace tw
