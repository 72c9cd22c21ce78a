#pragma once

#include "graph/graph.h"

namespace tw {

/// Rewrites each softmax that stands between two float32 products as the nodes of
/// graph/online_softmax.h, whose kernel never stores the scores, and a division of their results.
///
/// Cheap masks move into the score, and a cache that is only a concatenation is read in its parts.
/// With few queries the keys are cut into runs (split-K), which workers share.
///
/// Ensures: rows that are all -inf, or hold NaN, come out as before.
/// Leaves:  the old nodes, for `dead_code`. No other pass may follow, or it would undo the form.
[[nodiscard]] Graph stream_attention(const Graph& graph);

}  // namespace tw
