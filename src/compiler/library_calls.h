#pragma once

#include "graph/graph.h"
#include "plan/segment.h"
#include "runtime/bound_call.h"

namespace tw {

/// A LibraryCall node as a program holds it. It is one task unless the operands that its function
/// would cut are seen to have the same rows. With `is_main`, the graph's inputs are the user's, and
/// errors name the one that the call's text comes from.
[[nodiscard]] BoundCall bind_call(const Graph& graph, const Node& node, bool is_main);

/// What a planner knows of a call whose sizes are known. Its parameters are the inputs that the
/// call does not hold, and then the outputs.
[[nodiscard]] KernelInfo as_kernel(const Graph& graph, const Node& node, BoundCall call);

}  // namespace tw
