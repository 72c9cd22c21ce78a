#pragma once

#include "expr/expr.h"

namespace tw {

/// Replaces float32 exp, expm1, log, log1p, tanh, erf and erfc by polynomials, which vectorise.
///
/// They are good to a few ulp, and treat NaN, infinities and zeros as the C library does, except
/// that results below 2e-38 may be flushed to zero.
[[nodiscard]] Expr expand_math(Expr root);

/// Turns `a * b + c` into one operation, unless the expression rounds something to a whole number:
/// there the last bit decides which.
[[nodiscard]] Expr contract_multiply_adds(Expr root);

}  // namespace tw
