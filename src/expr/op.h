#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/dtype.h"
#include "base/scalar.h"

namespace tw {

/// The scalar operations. Every tensor operator is written in these.
///
/// Floating-point operations follow IEEE 754, and round to their type after each step. Integers
/// wrap. Nothing traps: an integer divided by zero, and its remainder, are 0.
enum class Op : uint8_t {
  Const,
  Symbol,
  Var,   ///< Operand: its extent.
  Load,  ///< Operands: one subscript for each axis.

  // Two operands of one type.
  Add,
  Sub,
  Mul,
  Div,  ///< Rounds down for Index, whose divisor is never negative; other integers truncate.
  Mod,  ///< The remainder that goes with Div; fmod for floats.
  Min,  ///< NaN if either operand is.
  Max,
  And,  ///< Bitwise, and so logical on Bool.
  Or,
  Xor,
  Shl,  ///< A count outside [0, bits) shifts everything out.
  Shr,  ///< Arithmetic for signed types.
  Pow,  ///< An integer to a negative power is 0, unless it is 1 or -1.
  Atan2,
  Eq,  ///< The comparisons give Bool.
  Lt,
  Le,

  // One operand.
  Neg,
  Abs,
  Not,

  // One floating-point operand.
  Sqrt,
  Floor,
  Ceil,
  Round,  ///< Ties go to even.
  Trunc,
  Exp,
  Log,
  Tanh,
  Erf,
  Expm1,
  Log1p,
  Erfc,
  Lgamma,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,

  Cast,            ///< See `convert`.
  Bitcast,         ///< Between types of one size.
  Fma,             ///< a * b + c, rounded once or twice. Only kernels use it.
  Select,          ///< Condition, then, else. Both arms are evaluated, so both must be safe.
  Guard,           ///< A Select whose untaken arm is not read: its subscripts may be out of range.
  CheckedIndex,    ///< Operands: index, lowest, extent, position.
  CheckedDivisor,  ///< Operands: divisor, position.
};

[[nodiscard]] constexpr bool is_binary(Op op) { return op >= Op::Add && op <= Op::Le; }
[[nodiscard]] constexpr bool is_comparison(Op op) { return op >= Op::Eq && op <= Op::Le; }
[[nodiscard]] constexpr bool is_unary(Op op) { return op >= Op::Neg && op <= Op::Atanh; }
[[nodiscard]] constexpr bool is_transcendental(Op op) {
  return (op >= Op::Exp && op <= Op::Atanh) || op == Op::Pow || op == Op::Atan2;
}

/// The name in the text form, which for mathematical functions is also the C library's.
[[nodiscard]] std::string_view name_of(Op op);
[[nodiscard]] std::optional<Op> op_named(std::string_view name);

/// The meaning of every unary and binary operation. `dtype` is that of the operands.
[[nodiscard]] Scalar apply(Op op, DType dtype, Scalar a, Scalar b = {});

/// The meaning of Bitcast.
[[nodiscard]] Scalar reinterpret(Scalar value, DType from, DType to);

}  // namespace tw
