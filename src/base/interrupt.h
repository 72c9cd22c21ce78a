#pragma once

#include <cstdint>

namespace tw {

/// Unwinds work that its caller has asked to stop. It is no std::exception, so that code which
/// recovers from failures lets it pass. A model stays usable.
struct Interrupted {};

/// Lets the owner of a thread stop long work on it, as Python does at Ctrl-C. While this object is
/// alive, the thread's calls of `check_interrupt` ask `should_stop` about ten times a second.
class InterruptScope {
 public:
  explicit InterruptScope(bool (*should_stop)());
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  friend void check_interrupt();

  bool (*should_stop_)();
  InterruptScope* enclosing_;
  int64_t next_question_ms_ = 0;  ///< Set by the first check, so a short request reads no clock.
};

/// Throws Interrupted if the thread's owner wants that. Takes nanoseconds; call it in each round of
/// a loop that can last seconds.
void check_interrupt();

}  // namespace tw
