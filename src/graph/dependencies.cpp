#include "graph/dependencies.h"

#include <algorithm>
#include <unordered_set>

#include "expr/traverse.h"

namespace tw {
namespace {

bool holds_requirement(const Node& node) {
  return node.as<Require>() != nullptr ||
         std::ranges::any_of(subgraphs_of(node), [](const Graph* body) {
           return std::ranges::any_of(body->nodes(), holds_requirement);
         });
}

}  // namespace

std::vector<const Graph*> subgraphs_of(const Node& node) {
  if (const auto* loop = node.as<Loop>()) return {loop->body.get()};
  if (const auto* branch = node.as<Branch>())
    return {branch->if_true.get(), branch->if_false.get()};
  return {};
}

std::vector<Expr> symbols_used(const Graph& graph, const Node& node) {
  std::vector<Expr> used;
  const auto add = [&](Expr symbol) {
    if (std::ranges::find(used, symbol) == used.end()) used.push_back(symbol);
  };
  const auto add_all_in = [&](Expr expr) {
    if (expr.op() == Op::Symbol) return add(expr);
    if (expr.has_symbol()) std::ranges::for_each(symbols_in(expr), add);
  };
  for (const ValueId output : node.outputs)
    std::ranges::for_each(graph.type(output).shape, add_all_in);
  for (const Expr symbol : node.defines) std::erase(used, symbol);
  if (const auto* require = node.as<Require>()) add_all_in(require->condition);
  if (const auto* compute = node.as<Compute>()) {
    std::ranges::for_each(compute->reduce_extents, add_all_in);
    add_all_in(compute->body);
  }
  for (const Graph* body : subgraphs_of(node)) {
    std::unordered_set<Expr> local;
    for (const Node& inner : body->nodes()) {
      for (const Expr symbol : symbols_used(*body, inner)) {
        if (!local.contains(symbol)) add(symbol);
      }
      local.insert(inner.defines.begin(), inner.defines.end());
    }
  }
  return used;
}

std::vector<bool> live_nodes(const Graph& graph) {
  const std::vector<Node>& nodes = graph.nodes();
  std::vector<bool> live(nodes.size());
  for (const Output& output : graph.outputs()) live[graph.producer_index(output.value)] = true;
  // Inputs stay anyway, so most graphs need no search for symbols.
  const bool track_symbols = std::ranges::any_of(
      nodes, [](const Node& node) { return !node.defines.empty() && node.as<Input>() == nullptr; });
  std::unordered_set<Expr> needed;
  for (size_t i = nodes.size(); i-- > 0;) {
    const Node& node = nodes[i];
    live[i] =
        live[i] || node.as<Input>() != nullptr || holds_requirement(node) ||
        std::ranges::any_of(node.defines, [&](Expr symbol) { return needed.contains(symbol); });
    if (!live[i]) continue;
    for (const ValueId input : node.inputs) live[graph.producer_index(input)] = true;
    if (!track_symbols) continue;
    for (const Expr symbol : symbols_used(graph, node)) needed.insert(symbol);
  }
  return live;
}

Uses::Uses(const Graph& graph) : consumers_(graph.value_count()), is_output_(graph.value_count()) {
  for (int index = 0; index < std::ssize(graph.nodes()); ++index) {
    for (const ValueId input : graph.nodes()[index].inputs) {
      std::vector<int>& readers = consumers_[input];
      if (readers.empty() || readers.back() != index) readers.push_back(index);
    }
  }
  for (const Output& output : graph.outputs()) is_output_[output.value] = true;
}

int Uses::count(ValueId value) const {
  return static_cast<int>(consumers_[value].size()) + (is_output_[value] ? 1 : 0);
}

std::optional<int> Uses::sole_consumer(ValueId value) const {
  if (is_output_[value] || consumers_[value].size() != 1) return std::nullopt;
  return consumers_[value][0];
}

}  // namespace tw
