#pragma once

#include "graph/graph.h"

namespace tw {

/// Substitutes the equalities between sizes that a graph requires: after `Require(M == N)` every
/// node says `N`, so that later passes see that the shapes agree.
///
/// Ensures: Inputs come first, with their types unchanged. Each Require follows at once the last
///          node that defines one of its symbols, and stays unless earlier ones imply it.
[[nodiscard]] Graph unify_symbols(const Graph& graph);

}  // namespace tw
