#pragma once

#include <optional>

#include "graph/access.h"
#include "graph/graph.h"

namespace tw {

// What several passes look for. Every Load here names a ValueId, as in `body_over_values`.

/// Whether the node is a Compute that reduces nothing.
[[nodiscard]] bool is_map(const Node& node);

/// Whether passes may reorder the node: it is a Compute or a Constant. Other nodes define symbols
/// or guard what follows them, so no node moves past them.
[[nodiscard]] bool is_movable(const Node& node);

/// The distinct variables, in order of first appearance.
[[nodiscard]] Indices vars_in(Expr expr);

/// The extents of variables, of which some may be the constant 0 that stands for an extent of 1.
[[nodiscard]] Shape extents_of(const Indices& variables);

/// `expr` with `variables` renumbered from 0, as the body of a node of shape
/// `extents_of(variables)`.
[[nodiscard]] Expr with_axes(Expr expr, const Indices& variables);

/// The arguments of `piecewise`, with an end for every part.
struct Concatenation {
  Expr axis;
  std::vector<Expr> ends;
  std::vector<Expr> parts;
};
/// Takes apart a tree of guards that compare one variable with sizes. Otherwise there are no parts.
[[nodiscard]] Concatenation as_concatenation(Expr body);

/// Whether `expr` reads a Constant directly, at no more points than the tensor has elements.
[[nodiscard]] bool is_table(const Graph& graph, Expr expr);

/// The values of an expression that reads only Constants, with one axis for each of `variables`.
[[nodiscard]] Tensor tabulate(const Graph& graph, Expr expr, const Indices& variables);

/// Whether no element of a floating-point tensor is NaN or infinite.
[[nodiscard]] bool all_finite(const Tensor& tensor);

/// A sum of `activation * weights`: a dense layer or any kind of convolution.
struct WeightedSum {
  Expr activation;
  Expr weights;  ///< A table.
};
[[nodiscard]] std::optional<WeightedSum> weighted_sum(const Graph& graph, const Node& node);
/// The same, but also of a node with a schedule, for a pass that changes only the weights.
[[nodiscard]] std::optional<WeightedSum> weighted_terms(const Graph& graph, const Node& node);

}  // namespace tw
