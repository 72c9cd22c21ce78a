#include "model/take_arm.h"

#include "expr/index.h"
#include "graph/known_values.h"
#include "graph/rewriter.h"
#include "model/graph_ports.h"

namespace tw {
namespace {

/// Appends the nodes of `arm` to `target`, and returns what stands for its outputs.
std::vector<ValueId> splice_arm(const Graph& arm, std::span<const ValueId> arguments,
                                Graph& target) {
  std::vector<ValueId> values(arm.value_count());
  for (size_t i = 0; i < arguments.size(); ++i) values[arm.inputs()[i]] = arguments[i];
  for (const Node& node : arm.nodes()) {
    if (node.as<Input>() != nullptr) continue;
    Node copy = node;
    for (ValueId& input : copy.inputs) input = values[input];
    if (auto* compute = std::get_if<Compute>(&copy.operation)) {
      // Two of its inputs may have become one.
      compute->body = body_over_values(copy);
      copy.inputs = number_inputs(compute->body);
    }
    std::vector<TensorType> types;
    for (const ValueId output : node.outputs) types.push_back(arm.type(output));
    const Node& added = target.add(std::move(copy), std::move(types));
    for (size_t i = 0; i < node.outputs.size(); ++i) values[node.outputs[i]] = added.outputs[i];
  }
  std::vector<ValueId> results;
  for (const Output& output : arm.outputs()) results.push_back(values[output.value]);
  return results;
}

}  // namespace

Graph take_arm(const Graph& graph, std::string_view flag, bool value) {
  const ValueId fed = graph.inputs()[input_position(graph, flag)];
  Rewriter rewriter(graph);
  Graph& target = rewriter.target();
  KnownValues known(target);
  return rewriter.run([&](const Node& node) {
    if (&node == &graph.producer(fed)) {
      rewriter.copy(node);
      const Dims dims = static_dims(graph.type(fed).shape).value();
      const std::vector<int64_t> element = {value ? 1 : 0};
      rewriter.replace(
          fed, target.add_constant(Tensor::of_ints(DType::Bool, dims, element), node.origins));
      return true;
    }
    if (node.as<Branch>() == nullptr || !known.is_constant(rewriter[node.inputs[0]])) return false;
    const Node drafted = rewriter.draft(node).node;
    const Branch& branch = *drafted.as<Branch>();
    const bool taken = known.tensor(drafted.inputs[0]).int_at(0) != 0;
    const std::vector<ValueId> results = splice_arm(taken ? *branch.if_true : *branch.if_false,
                                                    std::span(drafted.inputs).subspan(1), target);
    for (size_t i = 0; i < results.size(); ++i) {
      rewriter.replace(node.outputs[i], results[i]);
      const Shape& shape = graph.type(node.outputs[i]).shape;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (std::ranges::count(node.defines, shape[axis]) > 0)
          rewriter.replace_symbol(shape[axis], target.type(results[i]).shape[axis]);
      }
    }
    return true;
  });
}

}  // namespace tw
