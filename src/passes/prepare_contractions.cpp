#include "passes/prepare_contractions.h"

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/rewriter.h"

namespace tw {

Graph prepare_contractions(const Graph& graph) {
  Rewriter rewriter(graph, prepare_contractions);
  for (const Node& node : graph.nodes()) {
    const std::optional<Factors> factors = match_contraction(graph, node);
    if (!factors || graph.producer(node.inputs[factors->right.id()]).as<Constant>() != nullptr ||
        stride_of(flat_offset(graph, node, factors->right), factors->column_axis) == Expr(1)) {
      rewriter.copy(node);
      continue;
    }
    // The copy has the axes that the factor varies along, in order, with the columns last.
    const Shape space = iteration_space(graph, node);
    Shape copy_shape;
    Indices subscripts;
    Indices renamed(space.size());
    const auto add_axis = [&](int axis) {
      renamed[axis] = var(static_cast<int>(copy_shape.size()), space[axis]);
      copy_shape.push_back(space[axis]);
      subscripts.push_back(var(axis, space[axis]));
    };
    for (int axis = 0; axis < std::ssize(space); ++axis) {
      if (axis != factors->column_axis && factors->right.uses_var(axis)) add_axis(axis);
    }
    add_axis(factors->column_axis);

    Graph& target = rewriter.target();
    const auto in_target = [&](Expr read) {
      return load(rewriter[node.inputs[read.id()]], read.dtype(), read.args());
    };
    const ValueId copy = target.add_compute(
        copy_shape, {substitute(in_target(factors->right), renamed)}, node.origins);
    Compute product = *node.as<Compute>();
    product.body = in_target(factors->left) * target.element(copy, subscripts);
    rewriter.replace(node.outputs[0],
                     target.add_compute(graph.type(node.outputs[0]).shape, product, node.origins));
  }
  return rewriter.finish();
}

}  // namespace tw
