#include "expr/simplify.h"

#include <algorithm>
#include <numeric>

#include "expr/index.h"
#include "expr/intern.h"
#include "expr/owner.h"
#include "expr/polynomial.h"

namespace tw {
namespace {

/// Given a term `c * (x % k)` of `sum`, joins it with `c * k * (x / k)` into `c * x`, or with
/// `c * k * ((x / k) % j)` into `c * (x % (k * j))`.
std::optional<Polynomial> rejoin_remainder(const Polynomial& sum, const Term& term,
                                           Expr remainder) {
  const Expr x = remainder.arg(0);
  const Expr k = remainder.arg(1);
  const Polynomial scale(*term.divided_by({1, {remainder}}));
  const Polynomial partner_scale = scale.times(Polynomial(k));
  const Expr quotient = x / k;
  const auto join = [&](Expr partner, Expr whole) -> std::optional<Polynomial> {
    const Polynomial wanted = partner_scale.times(Polynomial(partner));
    for (const Term& part : wanted.terms()) {
      if (!part.is_size() && sum.coefficient_of(part.atoms) != part.coefficient)
        return std::nullopt;
    }
    Polynomial joined = sum;
    return joined.add(wanted, -1).add(Polynomial(term), -1).add(scale.times(Polynomial(whole)));
  };
  if (is_size(quotient)) return std::nullopt;
  if (auto joined = join(quotient, x)) return joined;
  for (const Term& other : sum.terms()) {
    for (const Expr atom : other.atoms) {
      if (atom.op() != Op::Mod || atom == remainder || atom.vars() != quotient.vars()) continue;
      if (quotient % atom.arg(1) != atom) continue;
      const Expr whole = x % (k * atom.arg(1));
      // A remainder that splits into several terms again would bring us back here.
      if (whole.op() == Op::Add) continue;
      if (auto joined = join(atom, whole)) return joined;
    }
  }
  return std::nullopt;
}

Expr canonical_sum(const Polynomial& sum) {
  if (sum.terms().size() < 2) return sum.to_expr();
  for (const Term& term : sum.terms()) {
    for (const Expr atom : term.atoms) {
      if (atom.op() != Op::Mod || !is_size(atom.arg(1))) continue;
      if (const auto joined = rejoin_remainder(sum, term, atom)) return canonical_sum(*joined);
    }
  }
  return sum.to_expr();
}

Term common_factor(const Term& a, const Term& b) {
  Term common{std::gcd(a.coefficient % b.coefficient, b.coefficient), {}};
  std::vector<Expr> left = a.atoms;
  for (const Expr atom : b.atoms) {
    const auto found = std::ranges::find(left, atom);
    if (found == left.end()) continue;
    left.erase(found);
    common.atoms.push_back(atom);
  }
  return common;
}

/// With `0 <= low < d`: `(d * high + low) / (d * e)` is `high / e`, and its remainder is
/// `d * (high % e) + low`.
std::optional<Expr> cancel_common_factor(Op op, const Polynomial& dividend, const Term& divisor) {
  for (const Term& term : dividend.terms()) {
    const Term factor = common_factor(term, divisor);
    if (term.atoms.empty() || (factor.coefficient == 1 && factor.atoms.empty())) continue;
    const Polynomial d(factor);
    Polynomial low = dividend;
    Polynomial high = low.extract_multiples(d);
    if (factor.atoms.empty()) {
      const int64_t carried = apply(Op::Div, DType::Index, Scalar::of_int(low.constant()),
                                    Scalar::of_int(factor.coefficient))
                                  .as_int();
      high.add({carried, {}});
      low.add({-carried * factor.coefficient, {}});
    }
    if (!provably_within(low.to_expr(), d.to_expr())) continue;
    const Expr e = Polynomial(*divisor.divided_by(factor)).to_expr();
    if (op == Op::Div) return high.to_expr() / e;
    return low.add(d.times(Polynomial(high.to_expr() % e))).to_expr();
  }
  return std::nullopt;
}

/// Divides an expression from which all multiples of `b` have been taken.
Expr divide_rest(Op op, Expr a, Expr b) {
  for (const int quotient : {0, -1, 1}) {
    const Expr rest = Polynomial(a).add(Polynomial(b), -quotient).to_expr();
    if (provably_within(rest, b) || rest == 0 || (quotient == -1 && a == -1)) {
      return op == Op::Div ? Expr(quotient) : rest;
    }
  }
  const Polynomial dividend(a);
  const Polynomial divisor(b);
  if (divisor.terms().size() == 1 && divisor.terms()[0].coefficient > 0) {
    if (const auto cancelled = cancel_common_factor(op, dividend, divisor.terms()[0]))
      return *cancelled;
  }
  const Term& first = dividend.terms()[0];
  if (first.coefficient == 1 && first.atoms.size() == 1) {
    const Expr inner = first.atoms[0];
    const Expr others = Polynomial(dividend).add(Polynomial(first), -1).to_expr();
    if (op == Op::Div && inner.op() == Op::Div && others.is_const() && is_size(inner.arg(1))) {
      return (inner.arg(0) + others * inner.arg(1)) / (inner.arg(1) * b);
    }
    if (inner.op() == Op::Mod && others == 0) {
      if (const auto count = exact_quotient(inner.arg(1), b)) {
        return op == Op::Div ? (inner.arg(0) / b) % *count : inner.arg(0) % b;
      }
    }
  }
  return intern(op, DType::Index, {a, b});
}

Expr divide(Op op, Expr a, Expr b) {
  if (b == 0) return 0;
  if (!is_size(b) || b.as_int().value_or(0) < 0) return intern(op, DType::Index, {a, b});
  const Polynomial divisor(b);
  Polynomial rest(a);
  Polynomial quotient = rest.extract_multiples(divisor);
  if (const auto k = b.as_int()) {
    const int64_t whole =
        apply(Op::Div, DType::Index, Scalar::of_int(rest.constant()), b.value()).as_int();
    quotient.add({whole, {}});
    rest.add({-whole * *k, {}});
  }
  Expr left = rest.to_expr();
  if (divisor.terms().size() > 1 && left != 0 && !provably_within(left, b)) {
    // Long division by a sum helps only when it comes out even.
    quotient = {};
    left = a;
  }
  const Expr result = divide_rest(op, left, b);
  return op == Op::Div ? quotient.add(Polynomial(result)).to_expr() : result;
}

Expr compare(Op op, Expr a, Expr b) {
  if (op == Op::Le) return lt(a, b + 1);
  if (provably_lt(b, a)) return boolean(false);
  if (provably_lt(a, b)) return boolean(op == Op::Lt);
  if (a == b) return boolean(op == Op::Eq);
  if (op == Op::Lt && provably_le(b, a)) return boolean(false);

  const Polynomial difference(a - b);
  const bool all_sizes = std::ranges::all_of(difference.terms(), &Term::is_size);
  Polynomial left;
  Polynomial right;
  for (const Term& term : difference.terms()) {
    const bool varying = all_sizes ? !term.atoms.empty() : !term.is_size();
    (varying ? left : right).add(Polynomial(term), varying ? 1 : -1);
  }
  if (left.terms()[0].coefficient >= 0)
    return intern(op, DType::Bool, {left.to_expr(), right.to_expr()});
  const Expr flipped = -left.to_expr();
  if (op == Op::Eq) return intern(op, DType::Bool, {flipped, -right.to_expr()});
  return ~intern(op, DType::Bool, {flipped, 1 - right.to_expr()});
}

Expr simplify_afresh(Op op, Expr a, Expr b) {
  switch (op) {
    case Op::Add: return canonical_sum(Polynomial(a).add(Polynomial(b)));
    case Op::Sub: return canonical_sum(Polynomial(a).add(Polynomial(b), -1));
    case Op::Mul: return Polynomial(a).times(Polynomial(b)).to_expr();
    case Op::Div:
    case Op::Mod: return divide(op, a, b);
    case Op::Min:
    case Op::Max:
      if (provably_le(a, b)) return op == Op::Min ? a : b;
      if (provably_le(b, a)) return op == Op::Min ? b : a;
      if (a.is_const() || (!b.is_const() && b.hash() < a.hash())) std::swap(a, b);
      return intern(op, DType::Index, {a, b});
    case Op::Eq:
    case Op::Lt:
    case Op::Le: return compare(op, a, b);
    default: return intern(op, DType::Index, {a, b});
  }
}

}  // namespace

Expr simplify_index(Op op, Expr a, Expr b) {
  if ((op == Op::Add && b == 0) || (op == Op::Mul && b == 1)) return a;
  // Graphs repeat the same few subscripts, so most calls are answered here.
  thread_local ExprMemo<Expr> results;
  return results.get(intern(op, DType::Index, {a, b}), [&] { return simplify_afresh(op, a, b); });
}

}  // namespace tw
