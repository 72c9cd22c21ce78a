#pragma once

#include "graph/graph.h"

namespace tw {

/// Whether a cast from int64 to int32 counts as a copy, as it does for a number that is known to
/// fit.
enum class Narrowing : uint8_t { Stops, IsCopy };

/// Follows the Load `element`, which names a ValueId, back through the nodes that only copy it:
/// slices, reshapes, stacks, gathers at constant indices and integer casts. Returns the earliest
/// Load of the same number.
[[nodiscard]] Expr copied_from(const Graph& graph, Expr element, Narrowing narrowing);

}  // namespace tw
