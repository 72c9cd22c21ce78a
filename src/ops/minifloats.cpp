#include "ops/minifloats.h"

#include <cmath>
#include <limits>

#include "ops/scalar_math.h"

namespace tw::ops {
namespace {

constexpr int kSingleMantissaBits = 23;
constexpr int kSingleBias = 127;

Expr single_nan() { return constant(DType::F32, std::numeric_limits<double>::quiet_NaN()); }
Expr single_inf() { return constant(DType::F32, std::numeric_limits<double>::infinity()); }

/// The largest power of two that is at most `|x|`, or 0 for a subnormal.
Expr leading_power(Expr x) {
  const Expr exponent_mask = x.dtype() == DType::F64 ? int_constant(DType::I64, 0x7ff0LL << 48)
                                                     : int_constant(DType::I32, 0x7f80 << 16);
  return bitcast(x.dtype(), bitcast(exponent_mask.dtype(), x) & exponent_mask);
}

}  // namespace

Expr decode_minifloat(const Minifloat& format, Expr code) {
  using Specials = Minifloat::Specials;
  const int sign_bit = 1 << (format.exponent_bits + format.mantissa_bits);
  const int least_normal = 1 << format.mantissa_bits;
  const Expr magnitude = code & (sign_bit - 1);
  const Expr shifted = binary(Op::Shl, magnitude, kSingleMantissaBits - format.mantissa_bits);
  const Expr normal =
      bitcast(DType::F32, shifted + ((kSingleBias - format.bias) << kSingleMantissaBits));
  const Expr subnormal =
      cast(DType::F32, magnitude) * std::ldexp(1.0, 1 - format.bias - format.mantissa_bits);
  Expr value = select(lt(magnitude, least_normal), subnormal, normal);
  if (format.specials == Specials::Ieee) {
    const int infinity = sign_bit - least_normal;
    value = select(lt(magnitude, infinity), value,
                   select(eq(magnitude, infinity), single_inf(), single_nan()));
  } else if (format.specials == Specials::NanIsAllOnes) {
    value = select(eq(magnitude, sign_bit - 1), single_nan(), value);
  } else if (format.specials == Specials::NanIsMinusZero) {
    value = select(eq(code, sign_bit), single_nan(), value);
  }
  return select(lt(code, sign_bit), value, -value);
}

Expr round_to_minifloat(const Minifloat& format, Expr x, bool saturate) {
  using Specials = Minifloat::Specials;
  saturate |= format.specials == Specials::None;
  const double limit = saturate ? format.largest : 2 * format.largest;
  const Expr bounded = clamp(x, -limit, limit);
  const Expr step = max(leading_power(bounded), std::ldexp(1.0, 1 - format.bias)) *
                    std::ldexp(1.0, -format.mantissa_bits);
  Expr value = cast(DType::F32, unary(Op::Round, bounded / step) * step);
  if (!saturate) {
    const Expr overflow = format.specials == Specials::Ieee ? value * single_inf() : single_nan();
    value = select(gt(abs(value), format.largest), overflow, value);
  }
  if (format.specials == Specials::None) return select(is_nan(value), format.largest, value);
  if (format.specials == Specials::NanIsMinusZero) return select(eq(value, 0), 0.0, value);
  return value;
}

Expr decode_e8m0(Expr code) {
  // 2^-127 is a subnormal float32, with only the first bit of its mantissa set.
  const Expr bits = max(binary(Op::Shl, code, kSingleMantissaBits), 1 << (kSingleMantissaBits - 1));
  return select(eq(code, 0xff), single_nan(), bitcast(DType::F32, bits));
}

Expr round_to_e8m0(Expr x, PowerRounding rounding, bool saturate) {
  const Expr magnitude = abs(cast(DType::F64, x));
  const Expr bounded = clamp(magnitude, 0x1p-127, 0x1p127);
  const Expr below = leading_power(bounded);
  Expr goes_up = boolean(false);
  if (rounding == PowerRounding::Up) goes_up = gt(bounded, below);
  if (rounding == PowerRounding::Nearest) goes_up = ge(bounded, below * 1.5);
  const Expr power = cast(DType::F32, select(goes_up, below * 2.0, below));
  return select(saturate ? is_nan(magnitude) : ne(bounded, magnitude), single_nan(), power);
}

}  // namespace tw::ops
