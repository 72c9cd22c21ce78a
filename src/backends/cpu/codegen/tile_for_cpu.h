#pragma once

#include "base/target.h"
#include "kernel/choices.h"
#include "kernel/tile_ir.h"
#include "kernel/tiling.h"

#include <optional>

namespace tw {

/// Fits a kernel to a CPU: follows the user's schedule, or else chooses a GEMM's micro-kernel.
[[nodiscard]] TiledKernel tile_for_cpu(Kernel kernel, const Target& target, Choices& choices);

/// The same for every kernel of a program. Picks that would make a schedule illegal are ignored.
[[nodiscard]] Tiler cpu_tiler(const Target& target, PicksByKernel picks);

/// What `tile_kernel` and `default_schedule` make of a kernel fresh from `build_kernel` under these
/// picks. Nothing if the schedule could not be lowered. A user's schedule leaves no choices.
[[nodiscard]] std::optional<Candidate> consider_picks(const Kernel& kernel, const Picks& picks,
                                                      const Target& target);

}  // namespace tw
