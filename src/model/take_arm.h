#pragma once

#include <string_view>

#include "graph/graph.h"

namespace tw {

/// `graph` for requests whose Bool input `flag` is `value`: each branch that this decides is
/// replaced by the nodes of its arm. The input stays, and is ignored.
[[nodiscard]] Graph take_arm(const Graph& graph, std::string_view flag, bool value);

}  // namespace tw
