#pragma once

#include "graph/graph.h"

namespace tw {

/// Whether a few maps compute `value` from constants alone, one of which is large, narrow and of
/// its shape, as when a table is dequantised. Such a value is better not stored.
[[nodiscard]] bool decodes_narrow_constant(const Graph& graph, ValueId value);

}  // namespace tw
