#pragma once

#include <string>
#include <vector>

#include "custom/syntax.h"

namespace tw::custom {

// The types and the arithmetic of the language. Everything here throws Mistake.

/// The value of an expression, at one point of its statement's indices.
///
/// Literals, attributes, sizes and indices have no element type of their own, and take that of what
/// they meet. Until then the whole ones are of type Index, and the others are F64 and `untyped`.
struct Number {
  Expr expr;
  bool untyped = false;
  double magnitude = 1;  ///< Of an Index, with 2 for each symbol. It keeps overflow out of proofs.
  int64_t terms = 1;     ///< Its size if it were written out.
};

/// A constant of type Index, F64 or Bool, a size, or an index.
[[nodiscard]] Number untyped_number(Expr value);
[[nodiscard]] Number parse_number(const Word& digits);

/// Applies a function or an operator.
[[nodiscard]] Number call_function(const Word& function, const std::vector<Number>& arguments);

/// `fallback` with the type of `element`, if it can have that.
[[nodiscard]] Expr with_type_of(Expr element, const Number& fallback, size_t at);

/// With float32 or int64 for a number that has no type yet.
[[nodiscard]] Expr as_element(const Number& number);

}  // namespace tw::custom
