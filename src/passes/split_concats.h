#pragma once

#include "graph/graph.h"

namespace tw {

/// Turns a concatenation of very many parts into one of a few shorter concatenations. Each part is
/// a loop of its own in the kernel, so this bounds the size of kernels, at the price of one copy.
[[nodiscard]] Graph split_concats(const Graph& graph);

}  // namespace tw
