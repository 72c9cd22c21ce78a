#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/rewriter.h"
#include "passes/narrow/narrow.h"
#include "passes/narrow/operands.h"
#include "passes/patterns.h"

namespace tw {

Graph round_to_bf16(const Graph& graph) {
  Rewriter rewriter(graph, round_to_bf16);
  NarrowOperands operands(rewriter.target());
  return rewriter.run([&](const Node& node) {
    const std::optional<Factors> factors = match_contraction(graph, node);
    if (!factors || factors->a.load.dtype() != DType::F32 || !factors->a.is_bare() ||
        !factors->b.is_bare() || !is_float(factors->b.load.dtype()) ||
        graph.producer(node.inputs[factors->b.load.id()]).as<Constant>() == nullptr)
      return false;
    Compute compute = *node.as<Compute>();
    const Shape space = iteration_space(graph, node);
    const int axis = innermost_axis(space, static_cast<int>(space.size()));
    if (!space[axis].is_const()) return false;
    const auto shape_of = [&](Expr read) { return graph.type(node.inputs[read.id()]).shape; };
    const auto can_pad = [&](Expr read) {
      return NarrowOperands::can_pad(shape_of(read), read.args(), var(axis, space[axis]));
    };
    // A word is two terms.
    const Expr depth = ceil_div(space[axis], 2) * 2;
    if (depth != space[axis] && !(can_pad(factors->a.load) && can_pad(factors->b.load)))
      return false;
    const auto rounded = [&](Expr read) {
      const Shape shape = shape_of(read);
      const Expr element =
          rewriter.target().element(rewriter[node.inputs[read.id()]], vars_over(shape));
      return cast(DType::F32, operands.add(shape, cast(DType::BF16, element),
                                           {read.args().begin(), read.args().end()},
                                           var(axis, space[axis]), var(axis, depth), node.origins));
    };
    compute.reduce_extents[compute.reduce_extents.size() + axis - space.size()] = depth;
    const Expr a = rounded(factors->a.load);
    compute.body = a * rounded(factors->b.load);
    rewriter.set_compute(node, compute);
    return true;
  });
}

}  // namespace tw
