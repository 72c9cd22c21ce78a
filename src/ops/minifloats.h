#pragma once

#include "expr/expr.h"

namespace tw::ops {

// Floats of 8 bits or fewer. No tensor has such a type: their bits are kept in bytes, and their
// values in float32, which holds them all exactly.

/// A sign, then the exponent, then the mantissa.
struct Minifloat {
  /// Which codes are not finite.
  enum class Specials : uint8_t {
    None,
    Ieee,            ///< Those with the largest exponent: Inf, and NaNs.
    NanIsAllOnes,    ///< `fn` in a type's name.
    NanIsMinusZero,  ///< `fnuz`.
  };
  int exponent_bits = 0;
  int mantissa_bits = 0;
  int bias = 0;
  double largest = 0;
  Specials specials = Specials::None;
};

/// The float32 that an int32 `code` stands for.
[[nodiscard]] Expr decode_minifloat(const Minifloat& format, Expr code);

/// The value of `format` that is nearest to a float32 or float64 `x`, ties to even, as float32.
/// Past the largest it is that if `saturate`, and otherwise Inf or NaN, where the format has one.
[[nodiscard]] Expr round_to_minifloat(const Minifloat& format, Expr x, bool saturate);

// E8M0, the scale of the microscaling formats: a power of two from 2^-127 to 2^127, or NaN.

enum class PowerRounding : uint8_t { Up, Down, Nearest };

[[nodiscard]] Expr decode_e8m0(Expr code);
/// Ignores the sign of `x`. Outside the range it gives the nearer end if `saturate`, or else NaN.
[[nodiscard]] Expr round_to_e8m0(Expr x, PowerRounding rounding, bool saturate);

}  // namespace tw::ops
