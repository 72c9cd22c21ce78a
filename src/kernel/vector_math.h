#pragma once

#include "expr/expr.h"

namespace tw {

/// Replaces float32 exp, expm1, log, log1p, tanh, erf and erfc by polynomials, which vectorise.
///
/// They are good to a few ulp, and treat NaN, infinities, zeros and subnormals as the C library
/// does.
[[nodiscard]] Expr expand_math(Expr root);

}  // namespace tw
