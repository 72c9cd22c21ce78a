#include "model/last_positions.h"

#include <algorithm>

#include "expr/traverse.h"
#include "graph/dependencies.h"
#include "graph/rewriter.h"

namespace tw {
namespace {

/// What its readers need of a tensor.
struct SliceDemand {
  static constexpr int kNothing = -1;
  static constexpr int kWhole = -2;
  int axis = kNothing;
  const Node* product = nullptr;  ///< The one that the slice has passed through, if any.

  void add(SliceDemand other) {
    axis = axis == kNothing || axis == other.axis ? other.axis : kWhole;
    if (other.product != nullptr) product = other.product;
  }
};

class PositionSlicer {
 public:
  PositionSlicer(const Graph& graph, std::span<const NamedAxis> axes)
      : graph_(graph), live_(live_nodes(graph)), demands_(graph.value_count()), rewriter_(graph) {
    for (const auto& [name, value] : graph.outputs()) {
      const auto found = std::ranges::find(axes, name, &NamedAxis::name);
      const Shape& shape = graph.type(value).shape;
      const bool cut =
          found != axes.end() && found->axis < std::ssize(shape) && shape[found->axis] != 1;
      output_axes_.push_back(cut ? found->axis : SliceDemand::kWhole);
      demands_[value].add({output_axes_.back()});
    }
  }

  Graph run() {
    for (size_t index = live_.size(); index-- > 0;) {
      if (live_[index]) pass_demand_on(graph_.nodes()[index]);
    }
    Graph& target = rewriter_.target();
    target.add({.operation = Input{"the last positions"}, .defines = {wanted_}},
               {{DType::Bool, {wanted_, 0}}});
    for (size_t index = 0; index < live_.size(); ++index) {
      if (live_[index]) add(graph_.nodes()[index]);
    }
    for (size_t i = 0; i < output_axes_.size(); ++i) {
      const auto& [name, value] = graph_.outputs()[i];
      ValueId result = rewriter_[value];
      if (output_axes_[i] >= 0 && demands_[value].axis < 0) {
        const Compute copy{graph_.element(value, vars_over(graph_.type(value).shape))};
        result = add_slice(value, output_axes_[i], copy);
      }
      target.add_output(name, result);
    }
    return std::move(target);
  }

 private:
  void pass_demand_on(const Node& node) {
    if (!takes_slice(node)) {
      for (const ValueId value : node.outputs) demands_[value].axis = SliceDemand::kWhole;
      for (const ValueId value : node.inputs) demands_[value].axis = SliceDemand::kWhole;
      return;
    }
    const SliceDemand own = demands_[node.outputs[0]];
    const Expr extent = graph_.type(node.outputs[0]).shape[own.axis];
    for (const Expr read : loads_in(node.as<Compute>()->body)) {
      const ValueId input = node.inputs[read.id()];
      const auto found = std::ranges::find(read.args(), var(own.axis, extent));
      const auto axis = static_cast<int>(found - read.args().begin());
      const bool same_rows = found != read.args().end() && graph_.type(input).shape[axis] == extent;
      demands_[input].add({same_rows ? axis : SliceDemand::kWhole, own.product});
    }
  }

  /// Also notes a product in the node's demand.
  bool takes_slice(const Node& node) {
    const auto* compute = node.as<Compute>();
    if (compute == nullptr || is_scheduled(node)) return false;
    SliceDemand& demand = demands_[node.outputs[0]];
    if (demand.axis < 0) return false;
    const auto is_shared = [&](Expr read) { return !read.uses_var(demand.axis); };
    if (compute->reducer != Reducer::Sum ||
        std::ranges::none_of(loads_in(compute->body), is_shared))
      return true;
    // One operator may be several sums, as a product with blocks of scales is.
    if (demand.product == nullptr) demand.product = &node;
    return describe(demand.product->origins) == describe(node.origins);
  }

  void add(const Node& node) {
    const int axis = node.outputs.empty() ? SliceDemand::kWhole : demands_[node.outputs[0]].axis;
    if (axis < 0) return rewriter_.copy(node);
    Compute compute = *node.as<Compute>();
    compute.body = body_over_values(node);
    rewriter_.replace(node.outputs[0], add_slice(node.outputs[0], axis, std::move(compute)));
  }

  /// `compute` gives the whole of `value`, from the source's values.
  ValueId add_slice(ValueId value, int axis, Compute compute) {
    Shape shape = graph_.type(value).shape;
    const Expr first = first_kept(shape[axis]);
    shape[axis] = shape[axis] - first;
    Indices shifted(axis + 1);
    shifted[axis] = var(axis, shape[axis]) + first;
    compute.body = replace_loads(substitute(compute.body, shifted), [&](Expr read) {
      Indices at(read.args().begin(), read.args().end());
      if (const int cut = demands_[read.id()].axis; cut >= 0) at[cut] = at[cut] - first;
      return load(rewriter_[read.id()], read.dtype(), at);
    });
    return rewriter_.target().add_compute(shape, std::move(compute),
                                          graph_.producer(value).origins);
  }

  [[nodiscard]] Expr first_kept(Expr extent) const { return extent - min(wanted_, extent); }

  const Graph& graph_;
  const Expr wanted_ = symbol("_last");
  std::vector<bool> live_;
  std::vector<SliceDemand> demands_;
  std::vector<int> output_axes_;
  Rewriter rewriter_;
};

}  // namespace

Graph keep_last_positions(const Graph& graph, std::span<const NamedAxis> axes) {
  return PositionSlicer(graph, axes).run();
}

}  // namespace tw
