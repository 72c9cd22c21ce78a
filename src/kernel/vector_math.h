#pragma once

#include "expr/expr.h"

namespace tw {

/// Replaces float32 exp, expm1, log, log1p, tanh, erf and erfc by polynomials, which vectorise.
///
/// They are good to a few ulp, and treat NaN, infinities, zeros and subnormals as the C library
/// does.
[[nodiscard]] Expr expand_math(Expr root);

/// The same polynomial for `exp(x)`, shortened for an `x` that is at most 0, or NaN.
[[nodiscard]] Expr exp_up_to_zero(Expr x);

}  // namespace tw
