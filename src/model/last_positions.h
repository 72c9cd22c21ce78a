#pragma once

#include <span>

#include "graph/graph.h"
#include "model/state_layout.h"

namespace tw {

/// `graph` with only the last K positions of these axes of its outputs, or all if there are fewer.
/// K is read off a new first input, an empty Bool tensor of shape [K,0].
///
/// The slice moves up through the nodes that treat each position alone and serve nothing else, as
/// far as the last product but one. So a decoder's final norm and logits cost K rows.
[[nodiscard]] Graph keep_last_positions(const Graph& graph, std::span<const NamedAxis> axes);

}  // namespace tw
