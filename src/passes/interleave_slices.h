#pragma once

#include "graph/graph.h"

namespace tw {

/// Interleaves the slices of a merged product whose readers combine them column by column, as a
/// recurrent cell does with its gates: `[rows, gates, n]` is stored as `[rows, n/32, gates, 32]`.
///
/// A range of the product's columns is then all that a range of the cell needs. Each worker takes
/// its own units through both, and a step costs one hand-off instead of two.
///
/// Requires: element-wise nodes are inlined.
[[nodiscard]] Graph interleave_slices(const Graph& graph);

}  // namespace tw
