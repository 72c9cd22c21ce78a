#pragma once

#include "graph/graph.h"

namespace tw {

/// Rewrites each top-k of long float32 lines as the two calls of library/top_k.h: `shortlist`,
/// whose runs workers share, and `rank_shortlist`. If the scores come from a product and its
/// epilogue, the first call is left for that kernel to absorb, and they are never stored.
///
/// Skips: an axis that is not the innermost, and a k that is not much less than the line's length.
[[nodiscard]] Graph stream_top_k(const Graph& graph);

}  // namespace tw
