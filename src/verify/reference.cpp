#include "verify/reference.h"

#include <algorithm>

namespace tw {

Reference::Reference(const Graph& graph, std::span<const Tensor> arguments)
    : graph_(graph), arguments_(arguments), last_readers_(graph.value_count(), -1) {
  for (int index = 0; index < last_cut(); ++index) {
    for (const ValueId input : graph.nodes()[index].inputs) last_readers_[input] = index;
  }
  for (const Output& output : graph.outputs()) last_readers_[output.value] = last_cut();
  states_[0] = {};
}

const Reference::Values& Reference::at(int cut, const NodeObserver* observer) {
  const auto nearest = std::prev(states_.upper_bound(cut));
  State state = nearest->second;
  for (int index = nearest->first; index < cut; ++index) {
    const Node& node = graph_.nodes()[index];
    std::vector<Tensor> operands;
    if (node.as<Input>() != nullptr) operands.push_back(argument(node));
    for (const ValueId input : node.inputs) operands.push_back(state.values.at(input));
    const std::vector<Tensor> results =
        evaluate_node(graph_, node, operands, state.sizes, observer);
    for (const ValueId input : node.inputs) {
      if (last_readers_[input] == index) state.values.erase(input);
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (last_readers_[node.outputs[i]] > index) state.values[node.outputs[i]] = results[i];
    }
  }
  return states_.try_emplace(cut, std::move(state)).first->second.values;
}

const Tensor& Reference::argument(const Node& input) const {
  return arguments_[std::ranges::find(graph_.inputs(), input.outputs[0]) - graph_.inputs().begin()];
}

}  // namespace tw
