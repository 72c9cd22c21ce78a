#pragma once

#include "graph/graph.h"

namespace tw {

/// Finds embedding bags, which are reductions of table rows whose bounds come from data, and makes
/// each a call of `pool_bags`. No gathered row is stored, and a narrow table stays narrow. It finds
///
///   - a scatter that sums gathered rows, and the steps that prepare its entries (segment_bags.h);
///   - a loop that reduces a slice in each iteration (loop_bags.h);
///   - a product with one-hot or multi-hot rows (hot_products.h).
///
/// With `keeps_kernels`, nothing that kernels compute alone comes to need a library call.
///
/// Requires: views are inlined, and equal nodes shared.
[[nodiscard]] Graph embedding_bags(const Graph& graph, bool keeps_kernels);

/// Joins calls of `pool_bags` whose results have one shape and that do not need each other, so that
/// small tables share a task. Their readers move after them, and read views of the joint result.
[[nodiscard]] Graph merge_bags(const Graph& graph);

}  // namespace tw
