#pragma once

#include <nanobind/nanobind.h>

#include <atomic>

#include "base/interrupt.h"

namespace tw::python {

/// Wraps every call into the compiler or the runtime. While it is alive the GIL is released, Ctrl-C
/// makes `check_interrupt` throw, and `os.fork` waits, so that no child inherits a held lock.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

 private:
  InterruptScope interrupts_;
  PyThreadState* thread_ = nullptr;
};

/// While it is alive, `check_interrupt` in this thread's unlocked calls also throws once another
/// thread sets `flag`. No Python exception is set then.
class StopWhen {
 public:
  explicit StopWhen(const std::atomic<bool>& flag);
  StopWhen(const StopWhen&) = delete;
  StopWhen& operator=(const StopWhen&) = delete;
  ~StopWhen();

 private:
  const std::atomic<bool>* enclosing_;
};

/// Registers what `Unlocked` needs with `os.fork`.
void watch_forks();

}  // namespace tw::python
