#include "expr/polynomial.h"

#include <algorithm>
#include <bit>

#include "expr/intern.h"

namespace tw {
namespace {

// Sizes in a damaged file can be anything, so coefficients wrap rather than overflow.
int64_t wrapping_add(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}
int64_t wrapping_mul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

/// Outer variables come first, so that a position reads as `i0 * 8 + i1`.
bool atom_before(Expr a, Expr b) {
  return std::pair(std::countr_zero(a.vars()), a.hash()) <
         std::pair(std::countr_zero(b.vars()), b.hash());
}

bool product_before(const std::vector<Expr>& a, const std::vector<Expr>& b) {
  for (size_t i = 0; i < a.size() && i < b.size(); ++i) {
    if (a[i] != b[i]) return atom_before(a[i], b[i]);
  }
  return a.size() > b.size();
}

void collect_factors(Expr index, Term& term) {
  if (index.is_const()) {
    term.coefficient = wrapping_mul(term.coefficient, index.value().as_int());
  } else if (index.op() == Op::Mul) {
    collect_factors(index.arg(0), term);
    collect_factors(index.arg(1), term);
  } else {
    term.atoms.push_back(index);
  }
}

}  // namespace

std::optional<Term> Term::divided_by(const Term& divisor) const {
  if (coefficient == INT64_MIN || coefficient % divisor.coefficient != 0) return std::nullopt;
  Term quotient{coefficient / divisor.coefficient, atoms};
  for (const Expr atom : divisor.atoms) {
    const auto found = std::ranges::find(quotient.atoms, atom);
    if (found == quotient.atoms.end()) return std::nullopt;
    quotient.atoms.erase(found);
  }
  return quotient;
}

uint64_t Term::vars() const {
  uint64_t all = 0;
  for (const Expr atom : atoms) all |= atom.vars();
  return all;
}

bool Term::is_size() const { return std::ranges::all_of(atoms, tw::is_size); }

Polynomial::Polynomial(Expr index) {
  // A canonical sum leans left and holds its terms in order.
  for (;; index = index.arg(0)) {
    Term term{1, {}};
    collect_factors(index.op() == Op::Add ? index.arg(1) : index, term);
    if (term.coefficient != 0) terms_.push_back(std::move(term));
    if (index.op() != Op::Add) break;
  }
  std::ranges::reverse(terms_);
}

void Polynomial::add(Term term) {
  if (term.coefficient == 0) return;
  const auto place = std::ranges::lower_bound(terms_, term.atoms, product_before, &Term::atoms);
  if (place == terms_.end() || place->atoms != term.atoms) {
    terms_.insert(place, std::move(term));
    return;
  }
  place->coefficient = wrapping_add(place->coefficient, term.coefficient);
  if (place->coefficient == 0) terms_.erase(place);
}

Polynomial& Polynomial::add(const Polynomial& other, int64_t scale) {
  for (const Term& term : other.terms_) add({wrapping_mul(term.coefficient, scale), term.atoms});
  return *this;
}

Polynomial Polynomial::times(const Polynomial& other) const {
  Polynomial result;
  for (const Term& a : terms_) {
    for (const Term& b : other.terms_) {
      Term term{wrapping_mul(a.coefficient, b.coefficient), {}};
      std::ranges::merge(a.atoms, b.atoms, std::back_inserter(term.atoms), atom_before);
      result.add(std::move(term));
    }
  }
  return result;
}

Polynomial Polynomial::extract_multiples(const Polynomial& divisor) {
  Polynomial quotient;
  if (divisor.terms_.empty()) return quotient;
  const Term& leading = *std::ranges::max_element(
      divisor.terms_, {}, [](const Term& term) { return term.atoms.size(); });
  // Long division by a sum need not end. The bound is a guess.
  constexpr int kMaxSteps = 256;
  size_t next = 0;
  for (int steps = 0; next < terms_.size() && steps < kMaxSteps;) {
    const std::optional<Term> factor = terms_[next++].divided_by(leading);
    if (!factor) continue;
    add(divisor.times(Polynomial(*factor)), -1);
    quotient.add(*factor);
    next = 0;
    ++steps;
  }
  return quotient;
}

int64_t Polynomial::coefficient_of(const std::vector<Expr>& atoms) const {
  const auto found = std::ranges::find(terms_, atoms, &Term::atoms);
  return found == terms_.end() ? 0 : found->coefficient;
}

Expr Polynomial::to_expr() const {
  const auto join = [](Op op, Expr left, Expr right) {
    return left.defined() ? intern(op, DType::Index, {left, right}) : right;
  };
  Expr sum;
  for (const Term& term : terms_) {
    Expr product;
    for (const Expr atom : term.atoms) product = join(Op::Mul, product, atom);
    if (term.coefficient != 1 || !product.defined())
      product = join(Op::Mul, product, term.coefficient);
    sum = join(Op::Add, sum, product);
  }
  return sum.defined() ? sum : Expr(0);
}

}  // namespace tw
