#pragma once

#include "graph/graph.h"

namespace tw {

/// Computes a node once where its results repeat along an axis, and lets its readers repeat them:
///
///     relu(tile(user) * W)    becomes    tile(relu(user * W))
///
/// The number of distinct rows may be an open size. It is then known only at run time whether
/// anything is saved, and nothing is lost if it is not. No result changes.
///
/// Requires: views are inlined.
/// Leaves:   a view of each smaller node, in its old shape.
[[nodiscard]] Graph hoist_repeats(const Graph& graph);

}  // namespace tw
