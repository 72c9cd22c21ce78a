#include "passes/step_slicer.h"

#include <algorithm>

#include "expr/traverse.h"

namespace tw {

void StepSlicer::follow(ValueId value) {
  // Each of these nodes is copied once for every step. A guess.
  constexpr int kMostNodesInStep = 16;
  const Node& node = graph_.producer(value);
  if (stepwise_.empty() || node.as<Compute>() == nullptr || is_scheduled(node)) return;
  const Indices axes = vars_over(graph_.type(value).shape);
  Stepwise found{.axis = -1};
  for (const Expr read : loads_in(body_over_values(node))) {
    const auto source = stepwise_.find(read.id());
    if (source == stepwise_.end()) continue;
    const Expr step = read.arg(source->second.axis);
    const auto axis = static_cast<int>(std::ranges::find(axes, step) - axes.begin());
    if (step.is_const() || axis == std::ssize(axes) || (found.axis >= 0 && found.axis != axis))
      return;
    found = {axis, found.nodes + source->second.nodes};
  }
  if (found.axis >= 0 && found.nodes <= kMostNodesInStep) stepwise_[value] = found;
}

Expr StepSlicer::element(ValueId value, std::span<const Expr> indices) {
  const auto found = stepwise_.find(value);
  if (found == stepwise_.end()) return graph_.element(value, indices);
  const int axis = found->second.axis;
  const int64_t step = indices[axis].as_int().value_or(-1);
  if (step < 0 || step >= graph_.type(value).shape[axis].as_int().value_or(0))
    return graph_.element(value, indices);
  Indices within(indices.begin(), indices.end());
  within[axis] = 0;
  return graph_.element(slice(value, step), within);
}

/// The result keeps the axis of the steps, with a size of 1.
ValueId StepSlicer::slice(ValueId value, int64_t step) {
  if (const auto found = slices_.find({value, step}); found != slices_.end()) return found->second;
  const Node node = graph_.producer(value);  // A copy, since nodes are about to be added.
  const int axis = stepwise_.at(value).axis;
  Indices fixed(axis + 1);
  fixed[axis] = step;
  Compute compute = *node.as<Compute>();
  compute.body = replace_loads(substitute(body_over_values(node), fixed),
                               [&](Expr read) { return element(read.id(), read.args()); });
  Shape shape = graph_.type(value).shape;
  shape[axis] = 1;
  return slices_[{value, step}] = graph_.add_compute(shape, compute, node.origins);
}

}  // namespace tw
