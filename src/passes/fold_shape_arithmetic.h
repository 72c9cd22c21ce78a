#pragma once

#include "graph/graph.h"

namespace tw {

/// Replaces the tensor operators with which a model computes sizes by formulas over symbols.
///
/// Ensures: a small tensor that depends on sizes alone reads no other tensor, and a symbol that is
///          read from one is replaced by its formula where that is never negative.
/// Leaves:  the nodes that it made needless, for `dead_code`.
[[nodiscard]] Graph fold_shape_arithmetic(const Graph& graph);

}  // namespace tw
