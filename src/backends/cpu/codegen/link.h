#pragma once

#include <span>
#include <string>
#include <string_view>

#include "backends/cpu/run/machine_code.h"

namespace tw {

/// Links kernels ahead of time, so that loading them takes a copy and no linker.
///
/// Requires: each object is position-independent ELF for x86-64 or AArch64, with one global
///           function and no writable data.
/// Ensures:  the image depends on no address; each call that leaves it goes through an import.
[[nodiscard]] MachineCode link_kernels(std::span<const std::string_view> objects,
                                       const std::string& target);

}  // namespace tw
