#include "passes/hoist_repeats.h"

#include <unordered_map>

#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/fusion_limits.h"
#include "graph/rewriter.h"
#include "passes/repeats.h"

namespace tw {
namespace {

class RepeatHoister {
 public:
  explicit RepeatHoister(const Graph& graph) : graph_(graph), rewriter_(graph, hoist_repeats) {}

  Graph run() {
    for (const Node& node : graph_.nodes()) {
      if (node.as<Compute>() == nullptr || is_scheduled(node) || !may_restructure(node.origins)) {
        rewriter_.copy(node);
      } else {
        add_compute(node);
      }
    }
    return rewriter_.finish();
  }

 private:
  /// An element of the source's value, from the smaller tensor that stands for it.
  Expr repeated_element(ValueId smaller, ValueId value, Indices at) {
    const Shape& shape = rewriter_.target().type(smaller).shape;
    for (size_t axis = 0; axis < at.size(); ++axis) {
      if (shape[axis] != graph_.type(value).shape[axis]) at[axis] = at[axis] % shape[axis];
    }
    return rewriter_.target().element(smaller, at);
  }

  void add_compute(const Node& node) {
    const ValueId value = node.outputs[0];
    const Shape& shape = graph_.type(value).shape;
    Compute compute = *node.as<Compute>();
    compute.body = replace_loads(compute.body, [&](Expr read) {
      const ValueId input = node.inputs[read.id()];
      const auto found = smaller_.find(input);
      if (found == smaller_.end()) return load(rewriter_[input], read.dtype(), read.args());
      return repeated_element(found->second, input, {read.args().begin(), read.args().end()});
    });

    Shape needed = shape;
    const int innermost = innermost_axis(shape, static_cast<int>(shape.size()));
    for (const Expr axis : compute.body.has_load() && !is_view(node) ? vars_over(shape) : Indices()) {
      if (axis.op() != Op::Var) continue;
      const std::optional<Expr> period = period_along(axis, {&compute.body, 1});
      // A remainder on the innermost axis would cost the readers their vectors.
      if (period && saves_work(axis.arg(0), *period) && (axis.id() != innermost || *period == 1))
        needed[axis.id()] = *period;
    }
    Graph& target = rewriter_.target();
    if (needed == shape)
      return rewriter_.replace(value, target.add_compute(shape, compute, node.origins));

    compute.body = substitute(compute.body, vars_over(needed));
    const ValueId smaller = smaller_[value] = target.add_compute(needed, compute, node.origins);
    const Expr element = repeated_element(smaller, value, vars_over(shape));
    rewriter_.replace(value, target.add_compute(shape, {element}, node.origins));
  }

  const Graph& graph_;
  Rewriter rewriter_;
  std::unordered_map<ValueId, ValueId> smaller_;  ///< From the source's values to the target's.
};

}  // namespace

Graph hoist_repeats(const Graph& graph) { return RepeatHoister(graph).run(); }

}  // namespace tw
