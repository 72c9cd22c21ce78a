#include "expr/traverse.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace tw {
namespace {

struct Visitor {
  FunctionRef<bool(Expr)> enter;
  std::unordered_set<Expr> seen;

  void operator()(Expr expr) {
    if (!seen.insert(expr).second || !enter(expr)) return;
    for (const Expr arg : expr.args()) (*this)(arg);
  }
};

struct Transformer {
  FunctionRef<bool(Expr)> wanted;
  FunctionRef<Expr(Expr)> change;
  std::unordered_map<Expr, Expr> done;

  Expr operator()(Expr expr) {
    if (!wanted(expr)) return expr;
    if (const auto found = done.find(expr); found != done.end()) return found->second;
    const Expr result = rebuild(expr);
    done.emplace(expr, result);
    return result;
  }

  Expr rebuild(Expr expr) {
    if (expr.op() == Op::Guard) {
      // Skip the untaken arm of a constant guard, which in a concatenation is most of the body.
      if (const auto taken = (*this)(expr.arg(0)).as_int())
        return (*this)(expr.arg(*taken != 0 ? 1 : 2));
    }
    std::vector<Expr> args(expr.args().begin(), expr.args().end());
    for (Expr& arg : args) arg = (*this)(arg);
    if (std::ranges::equal(args, expr.args())) return change(expr);
    const Expr rebuilt = with_args(expr, args);
    // One that simplified to something else consists of parts that were changed already.
    const bool same_kind =
        rebuilt.op() == expr.op() && std::ranges::find(args, rebuilt) == args.end();
    return same_kind ? change(rebuilt) : rebuilt;
  }
};

std::vector<Expr> find_all(Expr root, Op op, bool (Expr::*present)() const) {
  std::vector<Expr> found;
  visit(root, [&](Expr expr) {
    if (expr.op() == op) found.push_back(expr);
    return (expr.*present)();
  });
  return found;
}

}  // namespace

void visit(Expr root, FunctionRef<bool(Expr)> enter) { Visitor{enter, {}}(root); }

Expr transform(Expr root, FunctionRef<bool(Expr)> wanted, FunctionRef<Expr(Expr)> change) {
  return Transformer{wanted, change, {}}(root);
}

Expr substitute(Expr root, std::span<const Expr> values) {
  uint64_t replaced = 0;
  for (size_t id = 0; id < values.size(); ++id) {
    if (values[id].defined()) replaced |= uint64_t{1} << id;
  }
  return transform(
      root, [&](Expr expr) { return (expr.vars() & replaced) != 0; },
      [&](Expr expr) { return expr.op() == Op::Var ? values[expr.id()] : expr; });
}

Expr replace_symbols(Expr root, FunctionRef<Expr(Expr)> replacement) {
  return transform(
      root, [](Expr expr) { return expr.has_symbol(); },
      [&](Expr expr) { return expr.op() == Op::Symbol ? replacement(expr) : expr; });
}

Expr replace_loads(Expr root, FunctionRef<Expr(Expr)> replacement) {
  return transform(
      root, [](Expr expr) { return expr.has_load(); },
      [&](Expr expr) { return expr.op() == Op::Load ? replacement(expr) : expr; });
}

std::vector<Expr> loads_in(Expr root) { return find_all(root, Op::Load, &Expr::has_load); }

std::vector<Expr> symbols_in(Expr root) { return find_all(root, Op::Symbol, &Expr::has_symbol); }

int arithmetic_cost(Expr root) {
  // In additions. Both are guesses.
  constexpr int kTranscendentalCost = 16;
  constexpr int kDivisionCost = 6;
  int cost = 0;
  visit(root, [&](Expr expr) {
    if (expr.dtype() == DType::Index || expr.op() == Op::Load || expr.is_const()) return false;
    if (expr.op() == Op::Guard) return true;
    if (!expr.has_load() && expr.dtype() == DType::Bool) return false;
    const bool divides = expr.op() == Op::Div || expr.op() == Op::Mod || expr.op() == Op::Sqrt;
    const int arithmetic = divides ? kDivisionCost : 1;
    cost += is_transcendental(expr.op()) ? kTranscendentalCost : arithmetic;
    return true;
  });
  return cost;
}

}  // namespace tw
