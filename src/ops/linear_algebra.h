#pragma once

#include "ops/arguments.h"

namespace tw::ops {

// On square matrices in the last two axes. The work is done in F64.

/// The `x` with `a x = b`. The axes before the matrices broadcast. A singular `a` fails the
/// request.
[[nodiscard]] Value solve(Value a, Value b);
[[nodiscard]] Value inverse(Value a);
/// The lower triangular factor, from the lower triangle of `a`.
[[nodiscard]] Value cholesky(Value a);

struct LogDeterminant {
  Value sign;
  Value log_magnitude;
};
[[nodiscard]] LogDeterminant log_determinant(Value a);
[[nodiscard]] Value determinant(Value a);

}  // namespace tw::ops
