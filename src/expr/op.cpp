#include "expr/op.h"

#include <array>
#include <cmath>

#include "base/error.h"

namespace tw {
namespace {

// clang-format off
constexpr auto kNames = std::to_array<std::string_view>({
    "const", "symbol", "var", "load",
    "add", "sub", "mul", "div", "mod", "min", "max", "and", "or", "xor", "shl", "shr",
    "pow", "atan2", "eq", "lt", "le",
    "neg", "abs", "not",
    "sqrt", "floor", "ceil", "nearbyint", "trunc",
    "exp", "log", "tanh", "erf", "expm1", "log1p", "erfc", "lgamma",
    "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh",
    "cast", "bitcast", "fma", "select", "guard", "checked_index", "checked_divisor",
});
// clang-format on
static_assert(kNames.size() == static_cast<size_t>(Op::CheckedDivisor) + 1);

double apply_float(Op op, double a, double b) {
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return a / b;
    case Op::Mod: return std::fmod(a, b);
    case Op::Min: return b < a || std::isnan(b) ? b : a;
    case Op::Max: return b > a || std::isnan(b) ? b : a;
    case Op::Pow: return std::pow(a, b);
    case Op::Atan2: return std::atan2(a, b);
    case Op::Neg: return -a;
    case Op::Abs: return std::fabs(a);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Trunc: return std::trunc(a);
    case Op::Exp: return std::exp(a);
    case Op::Log: return std::log(a);
    case Op::Tanh: return std::tanh(a);
    case Op::Erf: return std::erf(a);
    case Op::Expm1: return std::expm1(a);
    case Op::Log1p: return std::log1p(a);
    case Op::Erfc: return std::erfc(a);
    case Op::Lgamma: {
      int sign = 0;
      return lgamma_r(a, &sign);
    }
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Tan: return std::tan(a);
    case Op::Asin: return std::asin(a);
    case Op::Acos: return std::acos(a);
    case Op::Atan: return std::atan(a);
    case Op::Sinh: return std::sinh(a);
    case Op::Cosh: return std::cosh(a);
    case Op::Asinh: return std::asinh(a);
    case Op::Acosh: return std::acosh(a);
    case Op::Atanh: return std::atanh(a);
    default: TW_UNREACHABLE(name_of(op), " of a float");
  }
}

uint64_t quotient(DType dtype, int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (is_unsigned(dtype)) return static_cast<uint64_t>(a) / static_cast<uint64_t>(b);
  if (b == -1) return -static_cast<uint64_t>(a);
  const bool round_down = dtype == DType::Index && a % b != 0 && (a < 0) != (b < 0);
  return a / b - (round_down ? 1 : 0);
}

uint64_t power(DType dtype, uint64_t base, uint64_t exponent) {
  const bool negative = !is_unsigned(dtype) && static_cast<int64_t>(exponent) < 0;
  if (negative && base != 1 && base != UINT64_MAX) return 0;
  uint64_t result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if ((exponent & 1) != 0) result *= base;
  }
  return result;
}

/// Works in unsigned arithmetic, where overflow is defined.
uint64_t apply_int(Op op, DType dtype, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const bool less = is_unsigned(dtype) ? x < y : a < b;
  switch (op) {
    case Op::Add: return x + y;
    case Op::Sub: return x - y;
    case Op::Mul: return x * y;
    case Op::Div: return quotient(dtype, a, b);
    case Op::Mod: return b == 0 ? 0 : x - quotient(dtype, a, b) * y;
    case Op::Min: return less ? x : y;
    case Op::Max: return less ? y : x;
    case Op::And: return x & y;
    case Op::Or: return x | y;
    case Op::Xor: return x ^ y;
    case Op::Shl: return y < 64 ? x << y : 0;
    case Op::Shr:
      if (is_unsigned(dtype)) return y < 64 ? x >> y : 0;
      return a >> std::min<uint64_t>(y, 63);
    case Op::Pow: return power(dtype, x, y);
    case Op::Eq: return a == b ? 1 : 0;
    case Op::Lt: return less ? 1 : 0;
    case Op::Le: return less || a == b ? 1 : 0;
    case Op::Neg: return -x;
    case Op::Abs: return !is_unsigned(dtype) && a < 0 ? -x : x;
    case Op::Not: return ~x;
    default: TW_UNREACHABLE(name_of(op), " of an integer");
  }
}

}  // namespace

std::string_view name_of(Op op) { return kNames[static_cast<size_t>(op)]; }

std::optional<Op> op_named(std::string_view name) {
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (kNames[i] == name) return static_cast<Op>(i);
  }
  return std::nullopt;
}

Scalar apply(Op op, DType dtype, Scalar a, Scalar b) {
  if (!is_float(dtype)) {
    const uint64_t result = apply_int(op, dtype, a.as_int(), b.as_int());
    return Scalar::of_int(wrap_to(dtype, static_cast<int64_t>(result)));
  }
  const double x = a.as_float();
  const double y = b.as_float();
  switch (op) {
    case Op::Eq: return Scalar::of_int(x == y ? 1 : 0);
    case Op::Lt: return Scalar::of_int(x < y ? 1 : 0);
    case Op::Le: return Scalar::of_int(x <= y ? 1 : 0);
    default: return Scalar::of_float(round_to(dtype, apply_float(op, x, y)));
  }
}

Scalar reinterpret(Scalar value, DType from, DType to) {
  int64_t bits = 0;
  store_scalar(from, value, &bits);
  return load_scalar(to, &bits);
}

}  // namespace tw
