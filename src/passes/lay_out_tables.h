#pragma once

#include "graph/graph.h"

namespace tw {

/// Transposes a constant that would break up a node's vectors. ONNX stores the filter of a
/// depthwise convolution as `[channel, row, column]`, while its vectors run along the channels.
///
/// Skips:  contractions, whose weights are packed; and nodes with no computed operand that runs
///         along their last axis, since their vectors may be better off on another.
/// Leaves: the old constants, for `dead_code`.
[[nodiscard]] Graph lay_out_tables(const Graph& graph);

}  // namespace tw
