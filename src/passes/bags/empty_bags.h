#pragma once

#include "graph/graph.h"

namespace tw {

/// Simplifies a map that gives an empty bag a constant, as `safe_embedding_lookup_sparse` ends:
///
///     select(is_empty, 0, select(is_empty, default, sum) / max(length, 1))
///
/// The other arm need not provide for an empty bag. If it then gives that constant anyway, as here,
/// no choice is left.
///
/// Requires: bags over the same entries share their offsets, and no calls are merged yet.
[[nodiscard]] Graph simplify_empty_bags(const Graph& graph);

}  // namespace tw
