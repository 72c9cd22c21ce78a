#pragma once

#include "graph/graph.h"

namespace tw {

/// Copies each output that is an input, a constant, or another output, so that every output has
/// memory of its own, which a request can hand to its caller.
[[nodiscard]] Graph own_outputs(const Graph& graph);

}  // namespace tw
