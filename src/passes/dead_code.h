#pragma once

#include "graph/graph.h"

namespace tw {

/// Removes the nodes that no output needs, with any checks in them.
///
/// Keeps: Inputs, Requires, and whatever defines a symbol that a remaining node uses.
[[nodiscard]] Graph dead_code(const Graph& graph);

}  // namespace tw
