#pragma once

#include "graph/dependencies.h"
#include "kernel/groups.h"

namespace tw {

/// Lets each product's kernel make the shortlist (graph/shortlist.h) that alone reads its scores.
/// `calls` are the library calls that follow `groups`; returns those that are still to be made.
[[nodiscard]] std::vector<int> absorb_shortlists(const Graph& graph, const Uses& uses,
                                                 Fusion fusion, std::vector<int> calls,
                                                 std::vector<Group>& groups);

}  // namespace tw
