#include "passes/prepare_contractions.h"

#include <algorithm>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/rewriter.h"

namespace tw {
namespace {

/// Adds a copy of `read` with the axes that it varies along, in order but for `last_axis`, and
/// returns the same element read from there.
Expr read_from_copy(Expr read, const Shape& space, int last_axis, const Origins& origins,
                    Graph& target) {
  Shape copy_shape;
  Indices subscripts;
  Indices renamed(space.size());
  const auto add_axis = [&](int axis) {
    renamed[axis] = var(static_cast<int>(copy_shape.size()), space[axis]);
    copy_shape.push_back(space[axis]);
    subscripts.push_back(var(axis, space[axis]));
  };
  for (int axis = 0; axis < std::ssize(space); ++axis) {
    if (axis != last_axis && read.uses_var(axis)) add_axis(axis);
  }
  add_axis(last_axis);
  return target.element(target.add_compute(copy_shape, {substitute(read, renamed)}, origins),
                        subscripts);
}

}  // namespace

Graph prepare_contractions(const Graph& graph) {
  // Both are guesses.
  constexpr int64_t kColumnsThatRepayACopy = 128;
  constexpr int64_t kRowsThatCrowdACache = 512;
  Rewriter rewriter(graph, prepare_contractions);
  for (const Node& node : graph.nodes()) {
    const std::optional<Factors> factors = match_contraction(graph, node);
    if (!factors) {
      rewriter.copy(node);
      continue;
    }
    const Shape space = iteration_space(graph, node);
    const int column = factors->column_axis;
    const int depth = innermost_axis(space, static_cast<int>(space.size()));
    const auto is_computed = [&](Expr read) {
      return graph.producer(node.inputs[read.id()]).as<Constant>() == nullptr;
    };
    const auto stride = [&](Expr read, int axis) {
      return stride_of(flat_offset(graph, node, read), axis);
    };
    // Many short rows that lie far apart, as one head's values do, fall into a few of a cache's
    // sets.
    const auto known = [](std::optional<Expr> size) {
      return size ? size->as_int().value_or(0) : 0;
    };
    const bool is_scattered =
        known(space[depth]) >= kRowsThatCrowdACache && known(space[column]) > 0 &&
        known(stride(factors->right, depth)) >= 4 * known(space[column]) &&
        std::ranges::any_of(vars_over(space), [&](Expr axis) {
          return axis.op() == Op::Var && !factors->right.uses_var(axis.id()) &&
                 known(axis.arg(0)) >= kColumnsThatRepayACopy;
        });
    const bool copy_right =
        is_computed(factors->right) && (is_scattered || stride(factors->right, column) != Expr(1));
    const bool copy_left = is_computed(factors->left) && !stride(factors->left, depth) &&
                           !is_windowed(graph, node) &&
                           space[column].as_int().value_or(0) >= kColumnsThatRepayACopy;
    if (!copy_left && !copy_right) {
      rewriter.copy(node);
      continue;
    }
    Graph& target = rewriter.target();
    const auto prepared = [&](Expr read, bool copy, int last_axis) {
      read = load(rewriter[node.inputs[read.id()]], read.dtype(), read.args());
      return copy ? read_from_copy(read, space, last_axis, node.origins, target) : read;
    };
    Compute product = *node.as<Compute>();
    const Expr left = prepared(factors->left, copy_left, depth);
    product.body = left * prepared(factors->right, copy_right, column);
    rewriter.replace(node.outputs[0],
                     target.add_compute(graph.type(node.outputs[0]).shape, product, node.origins));
  }
  return rewriter.finish();
}

}  // namespace tw
