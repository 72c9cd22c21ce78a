#pragma once

#include <vector>

#include "graph/graph.h"

namespace tw {

/// For each value, whether its last bit can decide something: it reaches a floor, a cast to an
/// integer, a comparison, a library call or a subgraph.
///
/// The trail ends at a sum whose weights use all their digits, since how that rounds already
/// depends on the order of its terms. A comparison that only joins the two sides of a continuous
/// function, as in a leaky ReLU, decides nothing.
///
/// `outputs_decide` is for a subgraph, whose readers are out of sight.
[[nodiscard]] std::vector<bool> feeds_discontinuity(const Graph& graph, bool outputs_decide);

}  // namespace tw
