#include "passes/hoist_repeats.h"

#include <unordered_map>

#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/fusion_limits.h"
#include "graph/rewriter.h"
#include "passes/repeats.h"

namespace tw {
namespace {

/// The part of a node's shape that holds all its distinct results.
Shape distinct_part(const Shape& shape, Expr body) {
  Shape part = shape;
  const int innermost = innermost_axis(shape, static_cast<int>(shape.size()));
  for (const Expr axis : vars_over(shape)) {
    if (axis.op() != Op::Var) continue;
    const std::optional<Expr> period = period_along(axis, {&body, 1});
    // A remainder on the innermost axis would keep the readers from vectorising.
    if (period && saves_work(axis.arg(0), *period) && (axis.id() != innermost || *period == 1))
      part[axis.id()] = *period;
  }
  return part;
}

/// An element of a tensor of shape `whole`, read from `part`, which holds one period of it.
Expr repeated_element(const Graph& target, ValueId part, const Shape& whole,
                      std::span<const Expr> at) {
  const Shape& shape = target.type(part).shape;
  Indices within(at.begin(), at.end());
  for (size_t axis = 0; axis < at.size(); ++axis) {
    if (shape[axis] != whole[axis]) within[axis] = at[axis] % shape[axis];
  }
  return target.element(part, within);
}

}  // namespace

Graph hoist_repeats(const Graph& graph) {
  Rewriter rewriter(graph, hoist_repeats);
  Graph& target = rewriter.target();
  std::unordered_map<ValueId, ValueId> parts;  // From the source's values to the target's.
  return rewriter.run([&](const Node& node) {
    if (node.as<Compute>() == nullptr || is_scheduled(node) || !may_restructure(node.origins))
      return false;
    Compute compute = *node.as<Compute>();
    compute.body = replace_loads(compute.body, [&](Expr read) {
      const ValueId input = node.inputs[read.id()];
      if (!parts.contains(input)) return with_tensor(read, rewriter[input]);
      return repeated_element(target, parts[input], graph.type(input).shape, read.args());
    });
    const Shape& shape = graph.type(node.outputs[0]).shape;
    const bool does_work = compute.body.has_load() && !is_view(node);
    const Shape needed = does_work ? distinct_part(shape, compute.body) : shape;
    if (needed != shape) {
      compute.body = substitute(compute.body, vars_over(needed));
      const ValueId part = parts[node.outputs[0]] =
          target.add_compute(needed, compute, node.origins);
      compute = {repeated_element(target, part, shape, vars_over(shape))};
    }
    rewriter.set_compute(node, compute);
    return true;
  });
}

}  // namespace tw
