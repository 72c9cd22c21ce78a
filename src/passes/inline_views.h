#pragma once

#include "graph/graph.h"

namespace tw {

/// Turns reshapes, transposes, slices and broadcasts into the subscripts of the nodes that read
/// them. A node that ignores some of its axes is first computed without them, behind a broadcast.
///
/// Leaves: the views themselves, for `dead_code`. Those that outputs or steps read become copies.
[[nodiscard]] Graph inline_views(const Graph& graph);

/// As `inline_views`, and also chooses layouts over the whole graph: each node stores its result in
/// the order of its largest computed operand, behind a transposing view that its readers absorb.
///
/// Convolution and pooling are always NHWC, and that order spreads through the element-wise nodes
/// between them. An NCHW model is left with transposes only at its inputs and outputs.
[[nodiscard]] Graph choose_layouts(const Graph& graph);

}  // namespace tw
