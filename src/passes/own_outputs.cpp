#include "passes/own_outputs.h"

#include <unordered_set>

#include "graph/rewriter.h"

namespace tw {

Graph own_outputs(const Graph& graph) {
  Rewriter rewriter(graph, own_outputs);
  for (const Node& node : graph.nodes()) rewriter.copy(node);
  Graph& target = rewriter.target();
  std::unordered_set<ValueId> taken;
  for (const Output& output : graph.outputs()) {
    ValueId value = rewriter[output.value];
    const Node& producer = graph.producer(output.value);
    if (producer.as<Input>() != nullptr || producer.as<Constant>() != nullptr ||
        !taken.insert(value).second) {
      const Shape& shape = graph.type(output.value).shape;
      value =
          target.add_compute(shape, {target.element(value, vars_over(shape))}, producer.origins);
    }
    target.add_output(output.name, value);
  }
  return std::move(target);
}

}  // namespace tw
