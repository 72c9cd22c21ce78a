#pragma once

#include "expr/expr.h"

namespace tw {

/// Rewrites each `uint8(clamp(round(x / scale) + zero, 0, 255))` with a constant scale and zero
/// point, and the same for int8, so that it needs no division and no conversion. A dequantisation
/// that follows at once takes the level as a float.
///
/// Requires: the target's FMA rounds once.
/// Ensures:  the very same results, for every `x`.
[[nodiscard]] Expr expand_requantization(Expr root);

}  // namespace tw
