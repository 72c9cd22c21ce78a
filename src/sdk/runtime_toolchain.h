#pragma once

#include "model/toolchain.h"

namespace tw {

/// That of the runtime-only library: it runs .twm files on this machine's CPU.
[[nodiscard]] const Toolchain& runtime_toolchain();

}  // namespace tw
