#pragma once

#include "expr/expr.h"

namespace tw {

/// `op(a, b)` for Index operands that are not both constant, in canonical form. Private to this
/// layer: `binary` calls it.
///
/// Sums and products become polynomials. Quotients and remainders are reduced as far as the ranges
/// of their variables allow, and `x / k * k + x % k` becomes `x`, so a reshape and its inverse
/// cancel. A comparison becomes `varying < size`, `varying == size`, or the negation of one.
[[nodiscard]] Expr simplify_index(Op op, Expr a, Expr b);

}  // namespace tw
