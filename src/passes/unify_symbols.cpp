#include "passes/unify_symbols.h"

#include <algorithm>
#include <unordered_map>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/rewriter.h"

namespace tw {
namespace {

/// The value of `symbol` at which `difference` is zero, if that is plainly a size.
std::optional<Expr> solve_for(Expr symbol, Expr difference) {
  const auto at = [&](Expr value) {
    return replace_symbols(difference, [&](Expr other) { return other == symbol ? value : other; });
  };
  const Expr slope = at(1) - at(0);
  if (!slope.is_const() || slope * symbol + at(0) != difference) return std::nullopt;
  const std::optional<Expr> solution = exact_quotient(-at(0), slope);
  return solution && provably_le(0, *solution) ? solution : std::nullopt;
}

class SymbolUnifier {
 public:
  explicit SymbolUnifier(const Graph& graph) : rewriter_(graph, unify_symbols) {
    for (const ValueId input : graph.inputs()) order_.push_back(&graph.producer(input));
    for (const Node& node : graph.nodes()) {
      if (node.as<Input>() == nullptr && node.as<Require>() == nullptr) order_.push_back(&node);
    }
    for (size_t position = 0; position < order_.size(); ++position) {
      for (const Expr symbol : order_[position]->defines) ready_at_[symbol] = position + 1;
    }
    requires_at_.resize(order_.size() + 1);
    for (const Node& node : graph.nodes()) {
      const auto* require = node.as<Require>();
      if (require == nullptr) continue;
      size_t position = graph.inputs().size();
      for (const Expr symbol : symbols_in(require->condition))
        position = std::max(position, ready_at_[symbol]);
      requires_at_[position].push_back(&node);
    }
  }

  Graph run() {
    for (size_t position = 0; position <= order_.size(); ++position) {
      for (const Node* node : requires_at_[position]) {
        const Expr condition = node->as<Require>()->condition;
        if (rewriter_.resized(condition) == boolean(true)) continue;
        rewriter_.copy(*node);
        assume(condition);
      }
      if (position < order_.size()) rewriter_.copy(*order_[position]);
    }
    return rewriter_.finish();
  }

 private:
  /// Eliminates one symbol for each equality in `condition`: the last to be defined, if it can.
  void assume(Expr condition) {
    if (condition.op() == Op::And) {
      for (const Expr part : condition.args()) assume(part);
    }
    if (condition.op() != Op::Eq || condition.arg(0).dtype() != DType::Index) return;
    const Expr difference = rewriter_.resized(condition.arg(0) - condition.arg(1));
    std::vector<Expr> symbols = symbols_in(difference);
    std::ranges::stable_sort(symbols, std::greater(),
                             [&](Expr symbol) { return ready_at_[symbol]; });
    for (const Expr symbol : symbols) {
      if (const auto solution = solve_for(symbol, difference))
        return rewriter_.replace_symbol(symbol, *solution);
    }
  }

  Rewriter rewriter_;
  std::vector<const Node*> order_;  ///< Of all nodes but the Requires.
  /// The first position in that order at which each symbol has its value; 0 for outer symbols.
  std::unordered_map<Expr, size_t> ready_at_;
  std::vector<std::vector<const Node*>> requires_at_;
};

}  // namespace

Graph unify_symbols(const Graph& graph) { return SymbolUnifier(graph).run(); }

}  // namespace tw
