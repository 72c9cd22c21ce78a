// IEEE 754 arithmetic in integers, for what a core's scalar unit lacks: float64, float16, square
// roots, remainders, and casts of unsigned numbers. Everything rounds to nearest, ties to even.
// A float64 is held as a u64, and a float16 as a u16.
#pragma once

#include "scalars.h"

// The number `digits` * 2^`exponent`. If digits were dropped, the lowest bit is set.
struct Unpacked {
  bool negative;
  u64 digits;
  int exponent;
};

// The same number with bit `top` as its highest, unless it is zero.
FUNCTION Unpacked normalized(Unpacked x, int top) {
  for (int shift = 32; shift > 0; shift /= 2) {
    if (shift > top || x.digits >> (top + 1 - shift) != 0) continue;
    x.digits <<= shift;
    x.exponent -= shift;
  }
  return x;
}

template <int kFractionBits, int kExponentBits>
struct Binary {
  static constexpr int kBias = (1 << (kExponentBits - 1)) - 1;
  static constexpr u64 kOne = 1UL << kFractionBits;
  static constexpr u64 kSign = kOne << kExponentBits;
  static constexpr u64 kInfinity = kSign - kOne;
  static constexpr u64 kNan = kInfinity + kOne / 2;
  static constexpr int kFraction = kFractionBits;
};
typedef Binary<10, 5> Binary16;
typedef Binary<23, 8> Binary32;
typedef Binary<52, 11> Binary64;

template <typename F>
FUNCTION u64 magnitude_of(u64 bits) {
  return bits & (F::kSign - 1);
}

template <typename F>
FUNCTION Unpacked unpacked(u64 bits) {
  const int field = (int)(magnitude_of<F>(bits) >> F::kFraction);
  const u64 fraction = bits & (F::kOne - 1);
  const Unpacked x = {(bits & F::kSign) != 0, field > 0 ? fraction | F::kOne : fraction,
                      (field > 0 ? field : 1) - F::kBias - F::kFraction};
  return x;
}

template <typename F>
FUNCTION u64 packed(bool negative, u64 digits, int exponent) {
  const u64 sign = negative ? F::kSign + 0 : 0, half_way = 1UL << 63;
  const Unpacked x = normalized({negative, digits, exponent}, 63);
  const int field = x.exponent + 63 + F::kBias;
  const int dropped = 63 - F::kFraction + (field < 1 ? 1 - field : 0);
  if (digits == 0 || dropped > 64) return sign;
  if (field > 2 * F::kBias) return sign | F::kInfinity;
  const u64 kept = x.digits >> 1 >> (dropped - 1), rest = x.digits << (64 - dropped);
  const bool rounds_up = rest > half_way || (rest == half_way && (kept & 1) != 0);
  // The leading digit, and any carry, add to the exponent's field.
  return sign | ((field < 1 ? 0 : (field - 1) * F::kOne) + kept + (rounds_up ? 1 : 0));
}

template <typename To, typename From>
FUNCTION u64 converted(u64 bits) {
  const Unpacked x = unpacked<From>(bits);
  if (magnitude_of<From>(bits) > From::kInfinity) return To::kNan;
  if (magnitude_of<From>(bits) == From::kInfinity)
    return To::kInfinity | (x.negative ? To::kSign + 0 : 0);
  return packed<To>(x.negative, x.digits, x.exponent);
}

template <typename F>
FUNCTION u64 square_root(u64 bits) {
  if (magnitude_of<F>(bits) == 0 || bits == F::kInfinity) return bits;
  if (bits > F::kInfinity) return F::kNan;
  Unpacked x = normalized(unpacked<F>(bits), 62);
  if (x.exponent % 2 != 0) x = normalized(x, 63);
  const int length = F::kFraction + 3;
  u64 root = 0, rest = 0;
  for (int i = 0; i < length; ++i, x.digits <<= 2) {
    rest = rest << 2 | x.digits >> 62;
    const u64 trial = root << 2 | 1;
    root = root << 1 | (rest >= trial ? 1 : 0);
    if (rest >= trial) rest -= trial;
  }
  return packed<F>(false, root << 1 | (rest != 0 ? 1 : 0), x.exponent / 2 + 31 - length);
}

template <typename F>
FUNCTION u64 remainder_of(u64 a, u64 b) {
  const u64 dividend = magnitude_of<F>(a), divisor = magnitude_of<F>(b);
  if (dividend >= F::kInfinity || divisor > F::kInfinity || divisor == 0) return F::kNan;
  if (dividend < divisor) return a;
  Unpacked x = normalized(unpacked<F>(a), 60);
  const Unpacked y = normalized(unpacked<F>(b), 60);
  for (;; --x.exponent, x.digits <<= 1) {
    if (x.digits >= y.digits) x.digits -= y.digits;
    if (x.exponent == y.exponent) return packed<F>(x.negative, x.digits, x.exponent);
  }
}

template <typename F>
FUNCTION u64 truncated(u64 bits) {
  const int exponent = unpacked<F>(bits).exponent;
  if (exponent >= 0) return bits;
  return exponent < -F::kFraction ? bits & F::kSign : bits >> -exponent << -exponent;
}

// As on the host, what does not fit in `width` bits becomes the lowest integer.
template <typename F>
FUNCTION u64 integer_of(u64 bits, int width, bool is_unsigned) {
  const Unpacked x = unpacked<F>(bits);
  const int length = x.exponent + F::kFraction + 1;
  if (length > (is_unsigned && !x.negative ? width : width - 1)) return 0 - (1UL << (width - 1));
  const u64 whole = length <= 0      ? 0
                    : x.exponent < 0 ? x.digits >> -x.exponent
                                     : x.digits << x.exponent;
  return x.negative ? 0 - whole : whole;
}

// Casts.

FUNCTION u64 bits_of(float x) { return (u32)bits_of_float(x); }
FUNCTION float float_of_half(u16 x) { return float_of_bits(converted<Binary32, Binary16>(x)); }
FUNCTION u16 half_of_float(float x) { return converted<Binary16, Binary32>(bits_of(x)); }
FUNCTION float float_of_f64(u64 x) { return float_of_bits(converted<Binary32, Binary64>(x)); }
FUNCTION u64 f64_of_float(float x) { return converted<Binary64, Binary32>(bits_of(x)); }
FUNCTION float float_of_u64(u64 x) { return float_of_bits(packed<Binary32>(false, x, 0)); }
FUNCTION u64 f64_of_u64(u64 x) { return packed<Binary64>(false, x, 0); }
FUNCTION u64 f64_of_i64(i64 x) { return packed<Binary64>(x < 0, x < 0 ? 0 - (u64)x : (u64)x, 0); }
FUNCTION i32 i32_of_float(float x) {
  return x > -2147483648.0f && x < 2147483648.0f ? (i32)x : -2147483647 - 1;
}
FUNCTION i64 i64_of_float(float x) { return integer_of<Binary32>(bits_of(x), 64, false); }
FUNCTION u64 u64_of_float(float x) { return integer_of<Binary32>(bits_of(x), 64, true); }
FUNCTION i32 i32_of_f64(u64 x) { return integer_of<Binary64>(x, 32, false); }
FUNCTION i64 i64_of_f64(u64 x) { return integer_of<Binary64>(x, 64, false); }
FUNCTION u64 u64_of_f64(u64 x) { return integer_of<Binary64>(x, 64, true); }

// Float64.

FUNCTION u64 f64_abs(u64 x) { return magnitude_of<Binary64>(x); }
FUNCTION u64 f64_neg(u64 x) { return x ^ Binary64::kSign; }
FUNCTION bool f64_is_nan(u64 x) { return f64_abs(x) > Binary64::kInfinity; }
FUNCTION bool f64_is_infinite(u64 x) { return f64_abs(x) == Binary64::kInfinity; }
FUNCTION i64 f64_rank(u64 x) { return x == f64_abs(x) ? (i64)x : -(i64)f64_abs(x); }
FUNCTION bool f64_le(u64 a, u64 b) {
  return !f64_is_nan(a) && !f64_is_nan(b) && f64_rank(a) <= f64_rank(b);
}
FUNCTION bool f64_lt(u64 a, u64 b) { return f64_le(a, b) && f64_rank(a) != f64_rank(b); }
FUNCTION bool f64_eq(u64 a, u64 b) { return f64_le(a, b) && f64_rank(a) == f64_rank(b); }
FUNCTION u64 f64_min(u64 a, u64 b) { return f64_lt(b, a) || f64_is_nan(b) ? b : a; }
FUNCTION u64 f64_max(u64 a, u64 b) { return f64_lt(a, b) || f64_is_nan(b) ? b : a; }

FUNCTION u64 f64_add(u64 a, u64 b) {
  const u64 large = f64_abs(a) < f64_abs(b) ? b : a, small = a ^ b ^ large;
  if (f64_abs(large) >= Binary64::kInfinity)
    return small == f64_neg(large) ? Binary64::kNan + 0 : large;
  const Unpacked x = unpacked<Binary64>(large), y = unpacked<Binary64>(small);
  const int distance = x.exponent - y.exponent < 63 ? x.exponent - y.exponent : 63;
  const u64 whole = y.digits << 9, kept = whole >> distance;
  const u64 term = kept | (kept << distance != whole ? 1 : 0);
  const u64 sum = x.negative == y.negative ? (x.digits << 9) + term : (x.digits << 9) - term;
  return packed<Binary64>(x.negative && (sum != 0 || y.negative), sum, x.exponent - 9);
}
FUNCTION u64 f64_sub(u64 a, u64 b) { return f64_add(a, f64_neg(b)); }

FUNCTION u64 f64_mul(u64 a, u64 b) {
  const u64 sign = (a ^ b) & Binary64::kSign, low = 0xffffffffUL;
  if (f64_is_nan(a) || f64_is_nan(b)) return Binary64::kNan;
  if (f64_is_infinite(a) || f64_is_infinite(b))
    return f64_abs(a) == 0 || f64_abs(b) == 0 ? Binary64::kNan + 0 : sign | Binary64::kInfinity;
  const Unpacked x = normalized(unpacked<Binary64>(a), 62),
                 y = normalized(unpacked<Binary64>(b), 62);
  const u64 bottom = (x.digits & low) * (y.digits & low);
  const u64 middle =
      (x.digits >> 32) * (y.digits & low) + (x.digits & low) * (y.digits >> 32) + (bottom >> 32);
  const u64 top = (x.digits >> 32) * (y.digits >> 32) + (middle >> 32);
  return packed<Binary64>(sign != 0, top | (((middle | bottom) & low) != 0 ? 1 : 0),
                          x.exponent + y.exponent + 64);
}
FUNCTION u64 f64_fma(u64 a, u64 b, u64 c) { return f64_add(f64_mul(a, b), c); }

FUNCTION u64 f64_div(u64 a, u64 b) {
  const u64 sign = (a ^ b) & Binary64::kSign;
  const bool is_large = f64_is_infinite(a) || f64_abs(b) == 0;
  const bool is_small = f64_is_infinite(b) || f64_abs(a) == 0;
  if (f64_is_nan(a) || f64_is_nan(b) || (is_large && is_small)) return Binary64::kNan;
  if (is_large || is_small) return is_large ? sign | Binary64::kInfinity : sign;
  const Unpacked x = normalized(unpacked<Binary64>(a), 60),
                 y = normalized(unpacked<Binary64>(b), 60);
  u64 quotient = 0, rest = x.digits;
  for (int i = 0; i < 58; ++i, rest <<= 1) {
    quotient = quotient << 1 | (rest >= y.digits ? 1 : 0);
    if (rest >= y.digits) rest -= y.digits;
  }
  return packed<Binary64>(sign != 0, quotient | (rest != 0 ? 1 : 0), x.exponent - y.exponent - 57);
}

FUNCTION u64 f64_mod(u64 a, u64 b) { return remainder_of<Binary64>(a, b); }
FUNCTION u64 f64_sqrt(u64 x) { return square_root<Binary64>(x); }
FUNCTION u64 f64_trunc(u64 x) { return truncated<Binary64>(x); }
FUNCTION u64 f64_floor(u64 x) {
  const u64 whole = f64_trunc(x);
  return f64_lt(x, whole) ? f64_sub(whole, f64_of_i64(1)) : whole;
}
FUNCTION u64 f64_ceil(u64 x) { return f64_neg(f64_floor(f64_neg(x))); }
FUNCTION u64 f64_nearbyint(u64 x) {
  const u64 no_fraction = f64_of_u64(Binary64::kOne);
  if (f64_abs(x) >= no_fraction) return x;
  return f64_sub(f64_add(f64_abs(x), no_fraction), no_fraction) | (x & Binary64::kSign);
}
