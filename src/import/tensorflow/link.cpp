#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/function_ref.h"
#include "import/tensorflow/body.h"
#include "import/tensorflow/output_names.h"

namespace tw::tf {
namespace {

/// Numbers the nodes of a set as they are first referred to.
class Linker {
 public:
  Linker(const NodeSet& nodes, std::span<const TensorName> arguments)
      : nodes_(&nodes), numbers_(nodes.all.size(), -1) {
    for (const TensorName& argument : arguments) {
      arguments_.emplace(argument, body_.nodes.size());
      body_.nodes.emplace_back();
    }
    body_.uses_argument.resize(arguments.size());
  }

  /// `parse` reads the spelling of inputs.
  Body link(std::span<const TensorName> results, FunctionRef<TensorName(std::string_view)> parse) {
    for (const TensorName& result : results) body_.results.push_back(edge_to(result, nullptr));
    for (size_t next = body_.uses_argument.size(); next < body_.nodes.size(); ++next) {
      const NodeDef* def = body_.nodes[next].def;
      std::vector<Edge> inputs;
      inputs.reserve(def->inputs.size());
      for (const std::string_view input : def->inputs) inputs.push_back(edge_to(parse(input), def));
      std::ranges::stable_partition(inputs, [](Edge edge) { return !edge.is_control(); });
      body_.nodes[next].inputs = std::move(inputs);
    }
    return std::move(body_);
  }

 private:
  Edge edge_to(TensorName name, const NodeDef* reader) {
    const bool is_control = name.port == TensorName::kControlPort;
    const auto argument = arguments_.find({name.node, is_control ? 0 : name.port});
    if (argument != arguments_.end()) {
      if (!is_control) body_.uses_argument[argument->second] = true;
      return {argument->second, is_control ? name.port : 0};
    }
    const auto position = nodes_->positions.find(name.node);
    if (position == nodes_->positions.end()) {
      throw UserError(cat(reader == nullptr ? "the model" : describe(*reader), " needs the node ",
                          quote(name.node), ", which is not in the file"),
                      "the file may be cut short: download or export it again");
    }
    int& number = numbers_[position->second];
    if (number < 0) {
      number = static_cast<int>(body_.nodes.size());
      body_.nodes.push_back({.def = &nodes_->all[position->second]});
    }
    return {number, name.port};
  }

  const NodeSet* nodes_;
  std::map<TensorName, int> arguments_;
  std::vector<int> numbers_;
  Body body_;
};

/// Inside functions, tensors are `argument` or `node:output:position`, as in `unique:idx:0`.
TensorName parse_in_function(const GraphDef& graph, const FunctionDef& function,
                             std::string_view text) {
  const TensorName name = parse_tensor_name(text);
  const size_t colon = name.node.find(':');
  if (colon == std::string_view::npos) return name;
  const std::string_view node_name = name.node.substr(0, colon);
  const NodeDef* node = function.nodes.find(node_name);
  if (node == nullptr) return {node_name, name.port};
  return {node_name, port_of_output(graph, *node, name.node.substr(colon + 1), name.port)};
}

}  // namespace

Body link_graph(const GraphDef& graph, std::span<const TensorName> arguments,
                std::span<const TensorName> results) {
  return Linker(graph.nodes, arguments).link(results, [](std::string_view text) {
    return parse_tensor_name(text);
  });
}

Body link_function(const GraphDef& graph, const FunctionDef& function) {
  const auto parse = [&](std::string_view text) {
    return parse_in_function(graph, function, text);
  };
  std::vector<TensorName> arguments;
  std::vector<TensorName> results;
  for (const std::string_view argument : function.arguments) arguments.push_back({argument, 0});
  for (const std::string_view result : function.results) results.push_back(parse(result));
  for (const std::string_view node : function.effects) {
    results.push_back({node, TensorName::kControlPort});
  }
  Body body = Linker(function.nodes, arguments).link(results, parse);
  body.is_function = true;
  return body;
}

}  // namespace tw::tf
