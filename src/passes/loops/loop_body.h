#pragma once

#include <span>
#include <vector>

#include "graph/rewriter.h"

namespace tw {

// What the passes on loops share.

/// The symbols that the nodes of a body define, anew in each iteration.
[[nodiscard]] std::vector<Expr> local_symbols(const Graph& body);
[[nodiscard]] bool uses_any(Expr expr, const std::vector<Expr>& symbols);

/// A Require of a loop's body as its first iteration meets it, where the sizes of the body's inputs
/// are those of `arguments`, which are values of `graph`. Nothing if it uses other local symbols.
[[nodiscard]] std::optional<Node> first_requirement(const Node& require, const Graph& body,
                                                    const Graph& graph,
                                                    std::span<const ValueId> arguments);

/// Adds `values` and all that they are computed from to `marked`, which has an entry for each node.
void mark_producers(const Graph& graph, std::span<const ValueId> values, std::vector<bool>& marked);

/// Adds an Input, and returns its value.
ValueId add_captured(Graph& graph, TensorType type);

/// A copy, so that a node can be added to the graph afterwards.
[[nodiscard]] std::vector<TensorType> types_of(const Graph& graph, std::span<const ValueId> values);

}  // namespace tw
