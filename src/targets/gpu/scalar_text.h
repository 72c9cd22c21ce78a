#pragma once

#include <span>
#include <string>

#include "expr/expr.h"
#include "plan/gpu_code.h"

namespace tw::gpu {

// Scalar types and operations, in the C that all dialects share once the prelude has been read.

/// The type of an element in memory, as in `i32`. A Bool is a byte.
[[nodiscard]] std::string stored_type(DType dtype);
/// The type of a variable.
[[nodiscard]] std::string value_type(DType dtype);

/// A constant of any type but Index.
[[nodiscard]] std::string literal(Expr constant);

/// What op.h defines for a unary or binary operation, a cast or an Fma, with nothing left to the
/// compiler: no signed overflow, no division by zero, no shift too far. `operands` are names or
/// literals. Subscripts among them have the type `index_type`.
[[nodiscard]] std::string operation_text(Expr expr, std::span<const std::string> operands,
                                         const std::string& index_type, GpuDialect dialect);

}  // namespace tw::gpu
