#pragma once

#include "graph/graph.h"

namespace tw {

/// Interleaves the slices of a merged GEMM whose readers combine them column by column, as a
/// recurrent cell does with its gates: `[rows, gates, n]` is stored as `[rows, n/32, gates, 32]`.
///
/// A range of the cell's units then needs only one range of the GEMM's columns. One worker computes
/// both, so workers synchronise once in each step instead of twice.
///
/// Requires: element-wise nodes are inlined.
[[nodiscard]] Graph interleave_slices(const Graph& graph);

}  // namespace tw
