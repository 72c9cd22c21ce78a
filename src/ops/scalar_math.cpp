#include "ops/scalar_math.h"

#include <limits>
#include <numbers>

#include "base/function_ref.h"

namespace tw::ops {
namespace {

/// 16-bit floats overflow and round too early for a formula of several steps.
Expr in_single_precision(Expr x, FunctionRef<Expr(Expr)> formula) {
  if (byte_size(x.dtype()) > 2) return formula(x);
  return cast(x.dtype(), formula(cast(DType::F32, x)));
}

/// Whether truncating division, which left `remainder`, rounded up.
Expr rounded_up(Expr remainder, Expr divisor) {
  return ne(remainder, 0) & (lt(remainder, 0) ^ lt(divisor, 0));
}

constexpr double kInfinity = std::numeric_limits<double>::infinity();

}  // namespace

Expr zero_of(DType dtype) { return {dtype, Scalar()}; }

Expr is_nan(Expr x) { return ne(x, x); }
Expr is_inf(Expr x) { return eq(abs(x), kInfinity); }
Expr is_finite(Expr x) { return lt(abs(x), kInfinity); }

Expr sign(Expr x) {
  const Expr one = constant(x.dtype(), 1);
  if (is_unsigned(x.dtype())) return min(x, one);
  return select(gt(x, 0), one, select(lt(x, 0), -one, x));
}

Expr floor_div(Expr a, Expr b) {
  if (is_float(a.dtype())) return floor(a / b);
  if (is_unsigned(a.dtype())) return a / b;
  return select(rounded_up(a % b, b), a / b - 1, a / b);
}

Expr floor_mod(Expr a, Expr b) {
  const Expr remainder = a % b;
  if (is_unsigned(a.dtype())) return remainder;
  return select(rounded_up(remainder, b), remainder + b, remainder);
}

Expr relu(Expr x) { return max(x, 0); }

Expr leaky_relu(Expr x, Expr alpha) { return select(gt(x, 0), x, x * alpha); }

Expr sigmoid(Expr x) {
  return in_single_precision(x, [](Expr y) { return 1 / (1 + exp(-y)); });
}

Expr softplus(Expr x) {
  return in_single_precision(x, [](Expr y) { return max(y, 0) + unary(Op::Log1p, exp(-abs(y))); });
}

Expr softsign(Expr x) { return x / (abs(x) + 1); }

Expr elu(Expr x, Expr alpha) { return select(lt(x, 0), unary(Op::Expm1, x) * alpha, x); }

Expr gelu(Expr x) {
  return in_single_precision(
      x, [](Expr y) { return y * 0.5 * (1 + erf(y * (std::numbers::sqrt2 / 2))); });
}

Expr gelu_tanh(Expr x) {
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return in_single_precision(
      x, [](Expr y) { return y * 0.5 * (1 + tanh((y + y * y * y * 0.044715) * kSlope)); });
}

}  // namespace tw::ops
