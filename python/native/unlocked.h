#pragma once

#include <nanobind/nanobind.h>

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

/// Registers what `Unlocked` needs with `os.fork`.
void watch_forks();

}  // namespace tw::python
