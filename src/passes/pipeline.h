#pragma once

#include <string_view>

#include "base/function_ref.h"
#include "graph/graph.h"

namespace tw {

/// Runs the graph passes of an optimisation level, and shows `observe` the result of each.
[[nodiscard]] Graph optimize(const Graph& graph, int level, bool relaxed_math,
                             FunctionRef<void(std::string_view pass, const Graph& result)> observe);

}  // namespace tw
