#pragma once

#include "graph/graph.h"
#include "passes/layers.h"

namespace tw {

/// Writes out the iterations of each loop whose count follows from constants. On a GPU the host
/// decides every iteration of a loop that is left, and waits for the device to do so; unrolled, a
/// recurrent layer is tasks of one launch. Its steps share kernels, as they differ only in offsets.
///
/// Skips: loops that are very long, that change a size, or that hold anything but tensor
///        expressions once the loops inside them are unrolled.
[[nodiscard]] Graph unroll_loops(const Graph& graph, Layers layers);

}  // namespace tw
