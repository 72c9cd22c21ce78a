#include "model/required_sizes.h"

#include "graph/dependencies.h"

namespace tw {

std::optional<int64_t> RequiredSizes::value_of(Expr size) const {
  const auto found = values_.find(size);
  return found != values_.end() ? std::optional(found->second) : std::nullopt;
}

void RequiredSizes::collect(const Graph& graph, Where where) {
  for (const Node& node : graph.nodes()) {
    if (const auto* require = node.as<Require>()) add(require->condition);
    if (where == Where::Always) continue;
    for (const Graph* body : subgraphs_of(node)) collect(*body, where);
  }
}

void RequiredSizes::add(Expr condition) {
  if (condition.op() == Op::And) {
    for (const Expr part : condition.args()) add(part);
  }
  if (condition.op() != Op::Eq) return;
  stated_.insert(condition);
  if (const std::optional<int64_t> value = condition.arg(1).as_int())
    values_.emplace(condition.arg(0), *value);
}

}  // namespace tw
