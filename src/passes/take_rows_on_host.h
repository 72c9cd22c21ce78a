#pragma once

#include <optional>

#include "graph/graph.h"

namespace tw {

/// Leaves large lookup tables in slow memory. Where data chooses rows of a constant that has more
/// than `least_bytes`, the host fetches just those rows, and kernels read them in its place.
///
/// Returns nothing if there is no such table. Skips: reads under a guard, and subgraphs.
[[nodiscard]] std::optional<Graph> take_rows_on_host(const Graph& graph, int64_t least_bytes);

}  // namespace tw
