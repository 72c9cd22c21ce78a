// The C library's float functions, which a core cannot call, in float and integer arithmetic.
//
// Roots, remainders and roundings are exact. `pow` loses digits in proportion to the logarithm of
// its result, and `lgamma` is good to 1e-5 near its zeros. The rest are good to a few ulp.
#pragma once

#include "soft_float.h"

FUNCTION float scalar_abs(float x) { return float_of_bits(bits_of_float(x) & 0x7fffffff); }

#include "polynomials.h"

FUNCTION float infinite() { return float_of_bits(0x7f800000U); }
FUNCTION float not_a_number() { return float_of_bits(0x7fc00000U); }
FUNCTION float quarter_turn() { return 1.57079633f; }
FUNCTION float with_sign_of(float x, float size) { return bits_of_float(x) < 0 ? -size : size; }

FUNCTION float scalar_sqrt(float x) { return float_of_bits(square_root<Binary32>(bits_of(x))); }
FUNCTION float scalar_mod(float a, float b) {
  return float_of_bits(remainder_of<Binary32>(bits_of(a), bits_of(b)));
}
FUNCTION float scalar_trunc(float x) { return float_of_bits(truncated<Binary32>(bits_of(x))); }
FUNCTION float scalar_floor(float x) {
  const float whole = scalar_trunc(x);
  return x < whole ? whole - 1.0f : whole;
}
FUNCTION float scalar_ceil(float x) { return -scalar_floor(-x); }
FUNCTION float scalar_nearbyint(float x) {
  const float size = scalar_abs(x), no_fraction = 8388608.0f;
  return size < no_fraction ? with_sign_of(x, size + no_fraction - no_fraction) : x;
}

FUNCTION float scalar_pow(float x, float y) {
  if (y == 0.0f || x == 1.0f) return 1.0f;
  if (x != x || y != y) return x + y;
  const bool is_whole = scalar_trunc(y) == y;
  if (is_whole && scalar_abs(y) <= 256.0f) {
    float power = 1.0f;
    for (int n = (int)scalar_abs(y); n > 0; n >>= 1, x *= x) power *= n % 2 != 0 ? x : 1.0f;
    return y < 0.0f ? 1.0f / power : power;
  }
  const float size = scalar_abs(x);
  if (x < 0.0f && !is_whole && size < infinite()) return not_a_number();
  const float power = size == 1.0f ? 1.0f
                      : y == 0.5f  ? scalar_sqrt(size)
                                   : scalar_exp(y * scalar_log(size));
  return scalar_abs(scalar_mod(y, 2.0f)) == 1.0f ? with_sign_of(x, power) : power;
}

// sin(`size` + `quarters` * pi / 2), for a `size` that is not negative. Multiplying by as many bits
// of 2 / pi as matter leaves the quadrant in the top two bits of a word, and the angle in the rest.
FUNCTION float shifted_sine(float size, int quarters) {
  if (!(size < infinite())) return not_a_number();
  float angle = size;
  if (size > 0.78f) {
    const u32 two_over_pi[8] = {0,          0xa2f9836e, 0x4e441529, 0xfc2757d1,
                                0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab};
    const Unpacked x = unpacked<Binary32>(bits_of(size));
    const int word = (x.exponent + 30) / 32, bit = (x.exponent + 30) % 32;
    u64 parts[3];
    for (int i = 0; i < 3; ++i) {
      const u64 both = (u64)two_over_pi[word + i] << 32 | two_over_pi[word + i + 1];
      parts[i] = x.digits * (both << bit >> 32);
    }
    const u64 turns = (parts[0] << 32) + parts[1] + (parts[2] >> 32);
    const u64 nearest = (turns + (1UL << 61)) >> 62;
    quarters += (int)nearest;
    angle = (float)(i64)(turns - (nearest << 62)) * (quarter_turn() / 4611686018427387904.0f);
  }
  const int is_sine = 1 - quarters % 2;
  float series = 1.0f;
  for (int n = 10 + is_sine; n > 1; n -= 2) series = 1.0f - series * angle * angle / (n * (n - 1));
  if (is_sine != 0) series *= angle;
  return quarters % 4 < 2 ? series : -series;
}
FUNCTION float scalar_sin(float x) { return with_sign_of(x, shifted_sine(scalar_abs(x), 0)); }
FUNCTION float scalar_cos(float x) { return shifted_sine(scalar_abs(x), 1); }
FUNCTION float scalar_tan(float x) { return scalar_sin(x) / scalar_cos(x); }

FUNCTION float scalar_atan(float x) {
  const float size = scalar_abs(x);
  const int eighths = size > 2.4142135f ? 2 : size > 0.41421356f ? 1 : 0;
  const float rest = eighths == 2   ? -1.0f / size
                     : eighths == 1 ? (size - 1.0f) / (size + 1.0f)
                                    : size;
  float series = 0.0f;
  for (int n = 19; n > 0; n -= 2) series = 1.0f / n - series * rest * rest;
  return with_sign_of(x, eighths * 0.5f * quarter_turn() + series * rest);
}
FUNCTION float scalar_atan2(float y, float x) {
  if (x != x || y != y) return x + y;
  const float rise = scalar_abs(y), run = scalar_abs(x);
  const float angle = rise == 0.0f ? 0.0f : scalar_atan(rise == run ? 1.0f : rise / run);
  return with_sign_of(y, bits_of_float(x) < 0 ? 2.0f * quarter_turn() - angle : angle);
}
FUNCTION float scalar_asin(float x) {
  return scalar_atan2(x, scalar_sqrt((1.0f - x) * (1.0f + x)));
}
FUNCTION float scalar_acos(float x) {
  return scalar_atan2(scalar_sqrt((1.0f - x) * (1.0f + x)), x);
}

// Halving the exponent keeps the last finite results from overflowing.
FUNCTION float scalar_cosh(float x) {
  const float root = scalar_exp(0.5f * scalar_abs(x));
  return 0.5f * root * root + 0.5f / root / root;
}
FUNCTION float scalar_sinh(float x) {
  const float size = scalar_abs(x), rise = scalar_expm1(size);
  return with_sign_of(x, size > 20.0f ? scalar_cosh(x) : 0.5f * (rise + rise / (rise + 1.0f)));
}
FUNCTION float scalar_asinh(float x) {
  const float size = scalar_abs(x);
  if (size > 1e9f) return with_sign_of(x, scalar_log(size) + 0.693147181f);
  return with_sign_of(x, scalar_log1p(size + x * x / (1.0f + scalar_sqrt(1.0f + x * x))));
}
FUNCTION float scalar_acosh(float x) {
  if (x < 1.0f || x > 1e9f) return x < 1.0f ? not_a_number() : scalar_asinh(x);
  return scalar_log1p(x - 1.0f + scalar_sqrt((x - 1.0f) * (x + 1.0f)));
}
FUNCTION float scalar_atanh(float x) {
  const float size = scalar_abs(x);
  return with_sign_of(x, 0.5f * scalar_log1p(2.0f * size / (1.0f - size)));
}

// Stirling's series, after stepping up to where it converges. Negative numbers are reflected.
FUNCTION float scalar_lgamma(float x) {
  if (x == 1.0f || x == 2.0f) return 0.0f;
  if (x == infinite() || (x <= 0.0f && scalar_trunc(x) == x)) return infinite();
  float z = x < 0.0f ? 1.0f - x : x, steps = 1.0f;
  for (; z < 5.0f; z += 1.0f) steps *= z;
  const float series = (1.0f / 12 - (1.0f / 360 - 1.0f / 1260 / z / z) / z / z) / z;
  const float result =
      (z - 0.5f) * (scalar_log(z) - 1.0f) + 0.418938533f + series - scalar_log(steps);
  if (!(x < 0.0f)) return result;
  const float sine = scalar_sin(2.0f * quarter_turn() * scalar_abs(x - scalar_nearbyint(x)));
  return 1.14472989f - scalar_log(sine) - result;
}
