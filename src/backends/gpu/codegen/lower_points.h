#pragma once

#include <array>

#include "backends/gpu/codegen/routine_writer.h"

namespace tw::gpu {

/// What a symbolic size is taken to be when threads are shared out.
inline constexpr int64_t kTypicalSize = 256;

/// A kernel of one stage, of any kind. A virtual block takes a run of its points, and neighbouring
/// threads read neighbouring elements: they share out the points or the terms of one reduction,
/// whichever lie side by side in memory.
[[nodiscard]] LoweredRoutine lower_points(const KernelContext& context,
                                          int64_t typical_size = kTypicalSize);

/// A kernel of several stages. A team of threads takes a row through them all, and keeps the
/// results in between in shared memory, or in the workspace if they do not fit.
[[nodiscard]] LoweredRoutine lower_rows(const KernelContext& context);

/// A reduction with too few points to occupy the device. The first routine reduces parts of the
/// terms into the workspace, and the second reduces those.
[[nodiscard]] std::array<LoweredRoutine, 2> lower_split_reduction(const KernelContext& context);

}  // namespace tw::gpu
