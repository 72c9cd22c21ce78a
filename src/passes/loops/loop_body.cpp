#include "passes/loops/loop_body.h"

#include <algorithm>

#include "base/error.h"
#include "expr/traverse.h"

namespace tw {

std::vector<Expr> local_symbols(const Graph& body) {
  std::vector<Expr> symbols;
  for (const Node& node : body.nodes())
    symbols.insert(symbols.end(), node.defines.begin(), node.defines.end());
  return symbols;
}

bool uses_any(Expr expr, const std::vector<Expr>& symbols) {
  return std::ranges::any_of(symbols_in(expr),
                             [&](Expr used) { return std::ranges::count(symbols, used) > 0; });
}

std::optional<Node> first_requirement(const Node& require, const Graph& body, const Graph& graph,
                                      std::span<const ValueId> arguments) {
  const std::vector<Expr> locals = local_symbols(body);
  Node first = require;
  Expr& condition = std::get<Require>(first.operation).condition;
  condition = replace_symbols(condition, [&](Expr size) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      const ValueId input = body.inputs()[i];
      const Shape& shape = body.type(input).shape;
      if (std::ranges::count(body.producer(input).defines, size) > 0)
        return graph.type(arguments[i]).shape[std::ranges::find(shape, size) - shape.begin()];
    }
    return size;
  });
  return uses_any(condition, locals) ? std::nullopt : std::optional(first);
}

void mark_producers(const Graph& graph, std::span<const ValueId> values,
                    std::vector<bool>& marked) {
  for (const ValueId value : values) marked[graph.producer_index(value)] = true;
  for (size_t index = marked.size(); index-- > 0;) {
    if (!marked[index]) continue;
    for (const ValueId input : graph.nodes()[index].inputs)
      marked[graph.producer_index(input)] = true;
  }
}

ValueId add_captured(Graph& graph, TensorType type) {
  return graph.add({.operation = Input{cat("hoisted_", graph.inputs().size())}}, {std::move(type)})
      .outputs[0];
}

std::vector<TensorType> types_of(const Graph& graph, std::span<const ValueId> values) {
  std::vector<TensorType> types;
  for (const ValueId value : values) types.push_back(graph.type(value));
  return types;
}

}  // namespace tw
