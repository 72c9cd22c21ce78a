#pragma once

#include "expr/expr.h"

namespace tw::ops {

// Functions of one element, for use with `map`. None overflows on the way to a finite result, and
// NaN passes through all of them.

/// 0, false or the empty string.
[[nodiscard]] Expr zero_of(DType dtype);

[[nodiscard]] Expr is_nan(Expr x);
[[nodiscard]] Expr is_inf(Expr x);
[[nodiscard]] Expr is_finite(Expr x);
[[nodiscard]] Expr sign(Expr x);

/// The quotient rounded down, and the remainder that has the divisor's sign.
[[nodiscard]] Expr floor_div(Expr a, Expr b);
[[nodiscard]] Expr floor_mod(Expr a, Expr b);

[[nodiscard]] Expr relu(Expr x);
[[nodiscard]] Expr leaky_relu(Expr x, Expr alpha);
[[nodiscard]] Expr sigmoid(Expr x);
[[nodiscard]] Expr softplus(Expr x);
[[nodiscard]] Expr softsign(Expr x);
[[nodiscard]] Expr elu(Expr x, Expr alpha);
[[nodiscard]] Expr gelu(Expr x);
[[nodiscard]] Expr gelu_tanh(Expr x);

}  // namespace tw::ops
