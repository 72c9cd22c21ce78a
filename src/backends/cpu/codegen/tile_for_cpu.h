#pragma once

#include "base/target.h"
#include "kernel/tiling.h"

namespace tw {

/// Fits a kernel to a CPU: follows the user's schedule, or else chooses a GEMM's micro-kernel.
[[nodiscard]] TiledKernel tile_for_cpu(Kernel kernel, const Target& target, Choices& choices);

/// The same for every kernel of a program. Picks that would make a schedule illegal are ignored.
[[nodiscard]] Tiler cpu_tiler(const Target& target, PicksByKernel picks);

}  // namespace tw
