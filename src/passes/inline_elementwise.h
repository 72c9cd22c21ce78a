#pragma once

#include "graph/graph.h"

namespace tw {

/// Moves element-wise nodes, gathers and concatenations into the body of the node that reads them.
///
/// A node moves if all its readers end up in one body and read it at the same subscripts, so a
/// diamond such as `x * sigmoid(x)` becomes one expression, and nothing costly is computed twice.
///
/// Skips: outputs; quantisations to bytes; the factors of a contraction, which must be plain loads;
/// values that a broadcast
///        or a sliding window would evaluate many times, unless they cost almost nothing; and what
///        would take a body past the limits of `code_size.h`.
[[nodiscard]] Graph inline_elementwise(const Graph& graph);

}  // namespace tw
