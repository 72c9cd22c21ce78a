#pragma once

#include <optional>
#include <vector>

#include "backends/gpu/gpu_code.h"
#include "kernel/choices.h"
#include "kernel/tile_ir.h"

namespace tw {

struct GpuKernelSource {
  Kernel kernel;  ///< Tiled.
  /// For each parameter: whether every use passes an address that is aligned to a vector.
  std::vector<bool> aligned;
  Picks picks;  ///< Ignored if they are illegal.
};

/// Lowers a program's kernels to source for a GPU, choosing for each the algorithms that it needs.
///
/// Ensures: a device function's results do not depend on which block runs it, or when.
/// Throws UserError if the target lacks a type that a kernel computes in.
[[nodiscard]] GpuCode lower_to_gpu(std::vector<GpuKernelSource> kernels, const GpuTarget& target);

/// The choices that lowering one kernel makes, or nothing if its picks do not fit the target.
[[nodiscard]] std::optional<Candidate> consider_for_gpu(const GpuKernelSource& kernel,
                                                        const GpuTarget& target);

}  // namespace tw
