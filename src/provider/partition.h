#pragma once

#include <vector>

#include "provider/support.h"

namespace tw::provider {

/// The positions of nodes that become one program.
using Partition = std::vector<int>;

/// Groups the nodes that are not refused into as few partitions as there can be.
///
/// Requires: the nodes are in topological order, and every value is among the intermediates.
/// Ensures:  no path leaves a partition and comes back to it; each has an output; and only values
///           that `can_cross` enter or leave one. Nodes that stand in the way are refused too.
///
/// A node joins the last partition that it can, so a weight's DequantizeLinear, or the arithmetic
/// on a shape, stays with its reader.
[[nodiscard]] std::vector<Partition> partition(const onnx::GraphProto& graph, Refusals& refusals);

}  // namespace tw::provider
