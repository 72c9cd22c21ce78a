#pragma once

#include "graph/graph.h"

namespace tw {

/// Copies an operand of a GEMM where that is faster than reading it through a view, since the
/// micro-kernel reads it many times: a B whose columns are not adjacent (the transposed keys of
/// attention), and an A whose rows lie in pieces (its heads, put side by side).
///
/// Skips: constant factors, which are packed at compile time.
[[nodiscard]] Graph prepare_contractions(const Graph& graph);

}  // namespace tw
