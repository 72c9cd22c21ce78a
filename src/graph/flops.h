#pragma once

#include "graph/graph.h"

namespace tw {

/// The operations in the matrix products and convolutions that the outputs need, two for each
/// multiply-add, as a size. A loop's body and both arms of a branch count once.
[[nodiscard]] Expr contraction_flops(const Graph& graph);

}  // namespace tw
