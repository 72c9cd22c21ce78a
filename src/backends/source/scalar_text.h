#pragma once

#include <span>
#include <string>

#include "expr/expr.h"

namespace tw {

// Scalar types and operations, as C that is valid in every dialect after `scalar_functions`.

/// Whether `expf` is the float form of `exp`, or functions are overloaded as in OpenCL.
enum class MathNames : uint8_t { C, Overloaded };

/// The types and helpers that the text below uses. A dialect defines FUNCTION before them.
[[nodiscard]] std::string_view scalar_functions();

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
                                         const std::string& index_type, MathNames names);

}  // namespace tw
