#pragma once

#include "graph/graph.h"

namespace tw {

/// Copies a factor of a contraction where that is faster than reading it through a view, since the
/// register tile reads it many times: a right factor whose columns are not adjacent (the transposed
/// keys of attention), and a left one whose rows lie in pieces (its heads, put side by side).
///
/// Skips: constant factors, which are packed at compile time.
[[nodiscard]] Graph prepare_contractions(const Graph& graph);

}  // namespace tw
