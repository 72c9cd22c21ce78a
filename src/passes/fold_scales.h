#pragma once

#include "graph/graph.h"

namespace tw {

/// Moves constant factors that follow a product or convolution into its weights, which is how a
/// batch normalisation disappears:
///
///     (sum(x * w) + b) * s + t    becomes    sum(x * (w*s)) + (b*s + t)
///
/// That rounds at other points than the model does, which can change a floor, a comparison, an
/// exact zero or an overflow further on. So it is relaxed math.
///
/// Requires: constants are folded. Views may lie anywhere along the chain.
/// Ensures:  what is left of the chain is at most one addition.
/// Skips:    a chain or weights that anything else reads, the graph's outputs included; and
///           factors that are zero, not finite, or so extreme that the weights could overflow.
[[nodiscard]] Graph fold_scales(const Graph& graph);

}  // namespace tw
