#pragma once

#include "backends/scratchpad/dialect.h"
#include "expr/expr.h"

namespace tw::scratchpad {

/// `expr` in the operations that the vector unit has, as far as it varies along `lanes`. What the
/// unit lacks is expanded from what it has, or else left for a scalar loop.
///
/// Ensures: every cast from float32 to int32 is of a number in its range.
[[nodiscard]] Expr for_vector_unit(Expr expr, Expr lanes, const Dialect& dialect);

}  // namespace tw::scratchpad
