#pragma once

#include "graph/graph.h"

namespace tw {

/// Rewrites each call of a forest as tensor expressions, so that a device which runs only kernels
/// keeps the work: all samples go down all trees together, one node of the graph for each level.
///
/// Skips: a forest whose depth or table of weights would be very large. The host runs that.
[[nodiscard]] Graph expand_forests(const Graph& graph);

}  // namespace tw
