#pragma once

#include "graph/graph.h"

namespace tw {

/// Reorders the nodes so that fewer bytes of intermediate tensors are alive at once.
///
/// Of two operands, the one that needs more memory on the way is computed first, as in Sethi and
/// Ullman's register allocation. That order is kept only if its peak is below the given one's.
///
/// Ensures: an element-wise node that is no larger than its last operand follows it at once.
///          Only Computes and Constants move, and no Compute moves past a node of another kind.
[[nodiscard]] Graph order_for_memory(const Graph& graph);

}  // namespace tw
