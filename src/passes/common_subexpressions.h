#pragma once

#include "graph/graph.h"

namespace tw {

/// Keeps one of each set of nodes that do the same thing to the same values.
///
/// Ensures: the node that stays has the origins of all. Small constants are compared by their
///          bits, and large ones by their address.
/// Skips:   Inputs, loops and branches.
[[nodiscard]] Graph common_subexpressions(const Graph& graph);

}  // namespace tw
