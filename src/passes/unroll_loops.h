#pragma once

#include "graph/graph.h"
#include "passes/layers.h"

namespace tw {

/// Unrolls each loop whose count follows from constants. On a GPU the host must wait for the device
/// in every iteration of a loop, whereas an unrolled recurrent layer runs within one megakernel.
/// Its steps share kernels, as they differ only in offsets.
///
/// Skips: loops that are very long, that change a size, or that hold anything but tensor
///        expressions once the loops inside them are unrolled.
[[nodiscard]] Graph unroll_loops(const Graph& graph, Layers layers);

}  // namespace tw
