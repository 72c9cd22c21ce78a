#pragma once

#include "graph/graph.h"

namespace tw {

/// Checks every rule that graph.h states and that can be checked without running the graph: the
/// order of values and symbols, the types and ranks of loads, and the signatures of subgraphs.
/// Throws an InternalError that names the first node to break one.
void verify(const Graph& graph);

}  // namespace tw
