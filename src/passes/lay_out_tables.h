#pragma once

#include "graph/graph.h"

namespace tw {

/// Transposes a constant that a node's vectorised axis would read with a stride. ONNX stores a
/// depthwise filter as `[channel, row, column]`, while an NHWC kernel vectorises along the
/// channels.
///
/// Skips:  a contraction's weights, which are packed, but not their scales and zero points;
///         and nodes with no computed operand that is
///         contiguous along their last axis, since they may vectorise better along another.
/// Leaves: the old constants, for `dead_code`.
[[nodiscard]] Graph lay_out_tables(const Graph& graph);

}  // namespace tw
