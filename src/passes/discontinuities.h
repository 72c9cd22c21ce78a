#pragma once

#include <vector>

#include "graph/graph.h"

namespace tw {

/// For each value, whether its last bit can decide something: it reaches a floor, a cast to an
/// integer, a comparison, a library call or a subgraph.
///
/// The search stops at a sum with full-precision weights, since its rounding already depends on the
/// order of its terms. A comparison that only joins the two sides of a continuous function, as in a
/// leaky ReLU, does not count.
///
/// `outputs_decide` counts the outputs as discontinuities, for a subgraph whose readers are
/// unknown.
[[nodiscard]] std::vector<bool> feeds_discontinuity(const Graph& graph, bool outputs_decide);

}  // namespace tw
