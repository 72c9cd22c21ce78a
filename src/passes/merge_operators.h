#pragma once

#include "graph/graph.h"
#include "passes/layers.h"

namespace tw {

/// Turns independent nodes that do the same thing into one node with a further axis, which makes
/// for fewer and larger kernels. The stages, in src/passes/merging/, run in this order:
///
///     share_weights      x_t * W for every step t of a recurrence   ->  stack(x) * W
///     share_activations  x * Wq, x * Wk, x * Wv                     ->  x * stack(W)
///     batch_siblings     towers or experts over slices of a tensor  ->  one batched tower
///     sink_into_concats  concat(f(a), f(b), f(c))                   ->  f(concat(a, b, c))
///
/// Requires: views are inlined, constants folded and common subexpressions shared.
/// Ensures:  readers of a merged node read their slice of it directly. Every element is computed
///           by the same operations as before, and the first axis stays the first.
[[nodiscard]] Graph merge_operators(const Graph& graph, Layers layers);

}  // namespace tw
