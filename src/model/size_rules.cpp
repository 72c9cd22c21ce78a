#include "model/size_rules.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "expr/sizes.h"
#include "expr/traverse.h"

namespace tw {

SizeRules::SizeRules(const Graph& graph, std::span<const size_t> order) {
  std::unordered_map<Expr, Axis> definitions;
  for (size_t i = 0; i < order.size(); ++i) {
    const ValueId input = graph.inputs()[i];
    names_.resize(std::max(names_.size(), order[i] + 1));
    names_[order[i]] = graph.producer(input).as<Input>()->name;
    const Shape& shape = graph.type(input).shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].op() != Op::Symbol) continue;
      const auto [first, added] = definitions.try_emplace(shape[axis], Axis{order[i], axis});
      if (!added) ties_.emplace_back(first->second, Axis{order[i], axis});
    }
  }
  std::unordered_set<Expr> used;
  for (const Node& node : graph.nodes()) {
    const auto* require = node.as<Require>();
    if (require == nullptr) continue;
    const std::vector<Expr> symbols = symbols_in(require->condition);
    if (!std::ranges::all_of(symbols, [&](Expr symbol) { return definitions.contains(symbol); }))
      continue;
    conditions_.push_back({require->condition, cat(describe(node.origins), ": ", require->cause)});
    for (const Expr symbol : symbols) {
      if (used.insert(symbol).second) symbols_.emplace_back(symbol, definitions.at(symbol));
    }
  }
}

bool SizeRules::fix_a_tied_size() const {
  return std::ranges::any_of(symbols_, [&](const auto& defined) {
    const auto fixes_it = [&](const Condition& condition) {
      const Expr holds = condition.holds;
      return holds.op() == Op::Eq && symbols_in(holds) == std::vector{defined.first};
    };
    return std::ranges::count(ties_, defined.second, &Tie::first) > 0 &&
           std::ranges::any_of(conditions_, fixes_it);
  });
}

const SizeRules::Tie* SizeRules::broken_tie(std::span<const Tensor> request) const {
  const auto found = std::ranges::find_if(
      ties_, [&](const Tie& tie) { return tie.first.in(request) != tie.second.in(request); });
  return found == ties_.end() ? nullptr : &*found;
}

const SizeRules::Condition* SizeRules::broken_condition(std::span<const Tensor> request) const {
  if (conditions_.empty()) return nullptr;
  thread_local Sizes sizes;
  sizes.clear();
  for (const auto& [symbol, axis] : symbols_) sizes.set(symbol, axis.in(request));
  const auto found = std::ranges::find_if(
      conditions_, [&](const Condition& condition) { return sizes(condition.holds) == 0; });
  return found == conditions_.end() ? nullptr : &*found;
}

std::string SizeRules::objection(std::span<const Tensor> request) const {
  if (const Tie* const tie = broken_tie(request)) {
    const auto describe_axis = [&](Axis one) {
      return cat("axis ", one.axis, " of input ", quote(names_[one.input]), " is ",
                 one.in(request));
    };
    return cat(describe_axis(tie->first), " and ", describe_axis(tie->second),
               ", and they must be equal");
  }
  const Condition* const condition = broken_condition(request);
  return condition != nullptr ? condition->cause : "";
}

}  // namespace tw
