#pragma once

#include <optional>
#include <vector>

#include "expr/expr.h"

namespace tw {

/// An integer times a product of atoms. An atom is any Index expression but a constant, a sum or a
/// product: a variable, a symbol, a quotient, a value read from a tensor.
struct Term {
  int64_t coefficient = 0;
  std::vector<Expr> atoms;  ///< Sorted.

  /// `*this / divisor`, if that leaves no remainder.
  [[nodiscard]] std::optional<Term> divided_by(const Term& divisor) const;
  [[nodiscard]] uint64_t vars() const;
  /// Whether it depends on nothing but symbols.
  [[nodiscard]] bool is_size() const;
};

/// The canonical form of an Index expression: distinct terms in a fixed order, the constant last.
class Polynomial {
 public:
  Polynomial() = default;
  explicit Polynomial(Expr index);
  explicit Polynomial(Term term) { add(std::move(term)); }

  void add(Term term);
  Polynomial& add(const Polynomial& other, int64_t scale = 1);
  [[nodiscard]] Polynomial times(const Polynomial& other) const;

  /// Takes from this polynomial every multiple of `divisor` that its terms show, and returns the
  /// quotient.
  Polynomial extract_multiples(const Polynomial& divisor);

  [[nodiscard]] const std::vector<Term>& terms() const { return terms_; }
  [[nodiscard]] int64_t coefficient_of(const std::vector<Expr>& atoms) const;
  [[nodiscard]] int64_t constant() const { return coefficient_of({}); }
  [[nodiscard]] Expr to_expr() const;

 private:
  std::vector<Term> terms_;
};

/// Whether an expression depends on nothing but symbols.
[[nodiscard]] inline bool is_size(Expr expr) { return expr.vars() == 0 && !expr.has_load(); }

}  // namespace tw
