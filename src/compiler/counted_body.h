#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace tw {

/// The makings of a CountedLoopStep, which describes the fields.
struct CountedBody {
  Graph graph;
  Expr count;
  std::vector<int64_t> strides;
  std::vector<int> results;
};

/// The body of a Loop without its flag, its counters, and the copies that stack a carried value.
/// Nothing unless the trip count is a size and what is left of the body is one segment.
[[nodiscard]] std::optional<CountedBody> counted_body(const Graph& graph, const Node& loop,
                                                      bool plans_library_calls);

}  // namespace tw
