#pragma once

#include "graph/graph.h"

namespace tw {

/// Moves the decoding of a large narrow constant into the loops and branches that capture its
/// result. There, later passes put it into its readers or fold it, as they do outside.
[[nodiscard]] Graph sink_decodes(const Graph& graph);

}  // namespace tw
