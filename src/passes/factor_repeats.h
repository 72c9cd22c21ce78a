#pragma once

#include "graph/graph.h"

namespace tw {

/// Multiplies a repeated part of a concatenation by its weights once, instead of once a repeat:
///
///     concat(tile(user), items) * W    becomes    items * W2 + tile(user * W1)
///
/// Rankers do this wherever one query meets many candidates. Only the order of the sum changes.
/// The user may have an open number of rows, of which the request has one.
///
/// Requires: views are inlined, and element-wise nodes are not.
/// Leaves:   the parts of the weights as expressions, for `fold_constants`.
[[nodiscard]] Graph factor_repeats(const Graph& graph);

}  // namespace tw
