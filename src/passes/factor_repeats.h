#pragma once

#include "graph/graph.h"

namespace tw {

/// Multiplies a repeated part of a concatenation by its weights once, instead of once a repeat:
///
///     concat(tile(user), items) * W    becomes    items * W2 + tile(user * W1)
///
/// Ranking models do this wherever one query meets many candidates. Only the order of the sum
/// changes. The number of rows in `user` may be an open size.
///
/// Requires: views are inlined, and element-wise nodes are not.
/// Leaves:   the parts of the weights as expressions, for `fold_constants`.
[[nodiscard]] Graph factor_repeats(const Graph& graph);

}  // namespace tw
