#include "passes/apply_rules.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "expr/traverse.h"
#include "graph/rewriter.h"
#include "passes/rules.h"

namespace tw {
namespace {

using Bindings = std::array<Expr, kWildcards>;

/// Min and Max are not listed: between zeros of both signs they pick by position.
bool commutes(Op op) {
  return op == Op::Add || op == Op::Mul || op == Op::And || op == Op::Or || op == Op::Xor ||
         op == Op::Eq;
}

bool matches(Expr pattern, Expr expr, Bindings& bindings) {
  if (pattern.dtype() != expr.dtype()) return false;
  if (pattern.op() == Op::Load) {
    Expr& bound = bindings[pattern.id()];
    if (!bound.defined()) bound = expr;
    return bound == expr && (pattern.id() < kFirstConstantWildcard || expr.is_const());
  }
  if (pattern.is_const() || pattern.op() != expr.op()) return pattern == expr;
  const Bindings before = bindings;
  const auto operand_matches = [&](Expr part, Expr operand) {
    return matches(part, operand, bindings);
  };
  if (std::ranges::equal(pattern.args(), expr.args(), operand_matches)) return true;
  bindings = before;
  return commutes(expr.op()) && operand_matches(pattern.arg(0), expr.arg(1)) &&
         operand_matches(pattern.arg(1), expr.arg(0));
}

bool drops_a_check(const Rule& rule, const Bindings& bindings) {
  const std::vector<Expr> kept = loads_in(rule.after);
  return std::ranges::any_of(loads_in(rule.before), [&](Expr wildcard) {
    return bindings[wildcard.id()].has_check() && std::ranges::find(kept, wildcard) == kept.end();
  });
}

bool is_chosen(const Rule& rule, const RewriteChoice& choice) {
  return switched(choice.switches, rule.name)
      .value_or(rule.fidelity != Fidelity::Relaxed || choice.relaxed_math);
}

/// Applies rules at the root of `expr` until none fits.
Expr rewrite_root(Expr expr, const RewriteChoice& choice) {
  for (const Rule& rule : rules_for(expr.dtype())) {
    if (rule.before.op() != expr.op() || !is_chosen(rule, choice)) continue;
    Bindings bindings;
    if (!matches(rule.before, expr, bindings) || drops_a_check(rule, bindings)) continue;
    if (rule.condition != nullptr && !rule.condition(bindings[kFirstConstantWildcard])) continue;
    const Expr result =
        replace_loads(rule.after, [&](Expr wildcard) { return bindings[wildcard.id()]; });
    return rewrite_root(result, choice);
  }
  return expr;
}

}  // namespace

Expr apply_rules(Expr expr, const RewriteChoice& choice) {
  return transform(
      expr, [](Expr part) { return part.dtype() != DType::Index || part.has_load(); },
      [&](Expr part) { return rewrite_root(part, choice); });
}

Graph apply_rules(const Graph& graph, const RewriteChoice& choice) {
  Rewriter rewriter(graph, [&](const Graph& body) { return apply_rules(body, choice); });
  std::unordered_map<Expr, Expr> simplified;
  return rewriter.run([&](const Node& node) {
    const auto* compute = node.as<Compute>();
    if (compute == nullptr) return false;
    Expr& body = simplified[compute->body];
    if (!body.defined()) body = apply_rules(compute->body, choice);
    if (body == compute->body) return false;
    const auto by_value = [&](Expr read) { return with_tensor(read, node.inputs[read.id()]); };
    rewriter.set_body(node, rewriter.translate(replace_loads(body, by_value)));
    return true;
  });
}

}  // namespace tw
