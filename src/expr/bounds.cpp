// Range analysis and the proofs that rest on it.

#include <algorithm>

#include "expr/index.h"
#include "expr/owner.h"
#include "expr/polynomial.h"

namespace tw {
namespace {

/// Undefined unless both bounds are known.
Expr combine_known(Op op, Expr a, Expr b) {
  return a.defined() && b.defined() ? binary(op, a, b) : Expr();
}

/// For a Min or Max that either bound alone limits.
Expr combine_either(Op op, Expr a, Expr b) {
  if (!a.defined() || !b.defined()) return a.defined() ? a : b;
  return binary(op, a, b);
}

Bounds compute_atom_bounds(Expr atom) {
  switch (atom.op()) {
    case Op::Var: return {0, atom.arg(0) - 1};
    case Op::CheckedIndex:
      return {bounds_of(atom.arg(1)).lowest, bounds_of(atom.arg(2) - 1).highest};
    case Op::Mod: return {0, bounds_of(atom.arg(1) - 1).highest};
    case Op::Div: {
      if (!is_size(atom.arg(1))) return {};
      const Bounds a = bounds_of(atom.arg(0));
      return {combine_known(Op::Div, a.lowest, atom.arg(1)),
              combine_known(Op::Div, a.highest, atom.arg(1))};
    }
    case Op::Min:
    case Op::Max: {
      const Bounds a = bounds_of(atom.arg(0));
      const Bounds b = bounds_of(atom.arg(1));
      if (atom.op() == Op::Min) {
        return {combine_known(Op::Min, a.lowest, b.lowest),
                combine_either(Op::Min, a.highest, b.highest)};
      }
      return {combine_either(Op::Max, a.lowest, b.lowest),
              combine_known(Op::Max, a.highest, b.highest)};
    }
    case Op::Select:
    case Op::Guard: {
      const Bounds a = bounds_of(atom.arg(1));
      const Bounds b = bounds_of(atom.arg(2));
      return {combine_known(Op::Min, a.lowest, b.lowest),
              combine_known(Op::Max, a.highest, b.highest)};
    }
    case Op::Cast: return atom.arg(0).dtype() == DType::Bool ? Bounds{0, 1} : Bounds{};
    default: return {};
  }
}

Bounds atom_bounds(Expr atom) {
  if (is_size(atom)) return {atom, atom};
  thread_local ExprMemo<Bounds> known;
  return known.get(atom, [&] { return compute_atom_bounds(atom); });
}

bool plainly_non_negative(const Polynomial& size);

bool plainly_non_negative(Expr atom) {
  const auto operand = [&](int position) {
    return plainly_non_negative(Polynomial(atom.arg(position)));
  };
  switch (atom.op()) {
    case Op::Symbol:
    case Op::Mod: return true;
    case Op::Div: return operand(0);
    case Op::Min: return operand(0) && operand(1);
    case Op::Max: return operand(1) || operand(0);
    case Op::Select:
    case Op::Guard: return operand(1) && operand(2);
    case Op::Cast: return atom.arg(0).dtype() == DType::Bool;
    default: return false;
  }
}

bool plainly_non_negative(const Polynomial& size) {
  return std::ranges::all_of(size.terms(), [](const Term& term) {
    return term.coefficient > 0 &&
           std::ranges::all_of(term.atoms, [](Expr atom) { return plainly_non_negative(atom); });
  });
}

/// The lowest (or highest) value of a polynomial, in terms of symbols.
std::optional<Polynomial> extreme_of(const Polynomial& index, bool want_highest) {
  Polynomial sum;
  for (const Term& term : index.terms()) {
    if (term.is_size()) {
      sum.add(term);
      continue;
    }
    Polynomial product(Term{term.coefficient, {}});
    for (const Expr atom : term.atoms) {
      const Bounds bounds = atom_bounds(atom);
      const Expr end = want_highest == (term.coefficient > 0) ? bounds.highest : bounds.lowest;
      if (!end.defined()) return std::nullopt;
      // A product grows with each factor only if none is negative.
      if (term.atoms.size() > 1 &&
          !(bounds.lowest.defined() && plainly_non_negative(Polynomial(bounds.lowest)))) {
        return std::nullopt;
      }
      product = product.times(Polynomial(end));
    }
    sum.add(product);
  }
  return sum;
}

bool prove_non_negative(const Polynomial& claim, int depth);

/// Tries to prove that `claim >= 0` by expanding its first quotient, minimum or maximum.
bool prove_by_cases(const Polynomial& claim, int depth) {
  for (const Term& term : claim.terms()) {
    if (term.atoms.size() != 1) continue;
    const Expr atom = term.atoms[0];
    const int64_t c = term.coefficient;
    const auto holds_with = [&](const Polynomial& replacement, int64_t scale) {
      Polynomial opened;
      opened.add(claim, scale).add(Polynomial(term), -scale).add(replacement, c);
      return prove_non_negative(opened, depth - 1);
    };
    if (atom.op() == Op::Min || atom.op() == Op::Max) {
      const bool needs_both = (atom.op() == Op::Min) == (c > 0);
      const bool first = holds_with(Polynomial(atom.arg(0)), 1);
      return first != needs_both ? first : holds_with(Polynomial(atom.arg(1)), 1);
    }
    const int64_t k = atom.op() == Op::Div ? atom.arg(1).as_int().value_or(0) : 0;
    if (k > 0 && k < (1 << 20)) {
      // x - (k - 1) <= k * (x / k) <= x
      Polynomial x(atom.arg(0));
      if (c > 0) x.add({1 - k, {}});
      return holds_with(x, k);
    }
  }
  return false;
}

bool prove_non_negative(const Polynomial& claim, int depth) {
  const std::optional<Polynomial> lowest = extreme_of(claim, false);
  if (lowest && plainly_non_negative(*lowest)) return true;
  if (depth == 0) return false;
  if (prove_by_cases(claim, depth)) return true;
  return lowest && !std::ranges::all_of(claim.terms(), &Term::is_size) &&
         prove_by_cases(*lowest, depth);
}

}  // namespace

Bounds bounds_of(Expr index) {
  const Polynomial polynomial(index);
  const auto lowest = extreme_of(polynomial, false);
  const auto highest = extreme_of(polynomial, true);
  return {lowest ? lowest->to_expr() : Expr(), highest ? highest->to_expr() : Expr()};
}

bool provably_le(Expr a, Expr b) {
  // How many quotients, minima and maxima one proof may expand. A guess.
  constexpr int kCaseDepth = 3;
  return a == b || prove_non_negative(Polynomial(b).add(Polynomial(a), -1), kCaseDepth);
}

bool provably_within(Expr index, Expr extent) {
  return provably_le(0, index) && provably_lt(index, extent);
}

}  // namespace tw
