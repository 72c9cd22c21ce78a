#pragma once

#include <vector>

#include "kernel/groups.h"
#include "kernel/tile_ir.h"

namespace tw {

/// What one buffer of a kernel stands for in the graph.
struct BufferSource {
  ValueId value = -1;  ///< None for the buffers that the kernel owns.
  int64_t first = 0;   ///< The element at which the buffer starts.
};

struct KernelInstance {
  Kernel kernel;
  std::vector<BufferSource> sources;  ///< One a buffer.
};

/// Writes a group in tile IR, with the axes that its nodes had and no grid yet.
///
/// A result goes to main memory only if `escapes` says that something outside the group reads it.
/// Constant offsets move into `sources`, so the steps of an unrolled recurrence, which read
/// different slices of one tensor, get equal kernels.
[[nodiscard]] KernelInstance build_kernel(const Graph& graph, const Group& group,
                                          FunctionRef<bool(ValueId)> escapes);

}  // namespace tw
