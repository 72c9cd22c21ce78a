#include "kernel/vector_math.h"

#include <initializer_list>
#include <limits>
#include <numbers>

#include "expr/traverse.h"

// The fitted coefficients come from scripts/fit_polynomials.py.

namespace tw {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr double kLn2High = 0x1.62e4p-1;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

/// Coefficients go from the lowest power up.
Expr polynomial(Expr x, std::initializer_list<double> coefficients) {
  const double* next = coefficients.end();
  Expr sum = constant(DType::F32, *--next);
  while (next != coefficients.begin()) sum = fma(sum, x, *--next);
  return sum;
}

Expr exp_polynomial(Expr x, bool is_up_to_zero = false) {
  // exp(x) = exp(r) * 2^n, where 2^n is applied as two factors so that both are normal numbers and
  // only the last product rounds, to a subnormal if need be. Adding 1.5 * 2^23 leaves the nearest
  // integer n in the low bits, from which comes the exponent field of 2^n / last. That field is
  // infinity at the upper clamp and zero at the lower, so a masked score costs no slow underflow.
  constexpr double kShifter = 0x1.8p23 + 2 * 127;
  const Expr tiny = constant(DType::F32, 0x1p-64);
  const Expr last = is_up_to_zero ? tiny : select(lt(x, 0), tiny, 2);
  x = is_up_to_zero ? max(x, -132.4) : clamp(x, -132.4, 89.5);
  const Expr shifted = fma(x, std::numbers::log2e, kShifter);
  const Expr n = shifted - kShifter;
  const Expr r = fma(n, -kLn2Low, fma(n, -kLn2High, x));
  const Expr power = polynomial(r, {1, 1.000000011, 4.999999811e-01, 1.666650609e-01,
                                    4.166714375e-02, 8.369082997e-03, 1.388827817e-03});
  const Expr first = binary(Op::Shl, bitcast(DType::I32, shifted), 23) - bitcast(DType::I32, last);
  return power * bitcast(DType::F32, first) * last;
}

Expr expm1_polynomial(Expr x) {
  const Expr series =
      polynomial(x, {1, 1 / 2.0, 1 / 6.0, 1 / 24.0, 1 / 120.0, 1 / 720.0, 1 / 5040.0});
  return select(lt(abs(x), 0.35), x * series, exp_polynomial(x) - 1);
}

Expr log_polynomial(Expr x) {
  // x = m * 2^e with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh((m - 1) / (m + 1)).
  constexpr int kRootHalfBits = 0x3f3504f3;
  const Expr subnormal = lt(x, 0x1p-126);
  const Expr bits = bitcast(DType::I32, select(subnormal, x * 0x1p23, x)) - kRootHalfBits;
  const Expr scaled_exponent = cast(DType::F32, binary(Op::Shr, bits, 23));
  const Expr e = select(subnormal, scaled_exponent - 23, scaled_exponent);
  const Expr m = bitcast(DType::F32, (bits & 0x7fffff) + kRootHalfBits);
  const Expr s = (m - 1) / (m + 1);
  const Expr series = polynomial(s * s, {2, 2 / 3.0, 2 / 5.0, 2 / 7.0, 2 / 9.0});
  const Expr finite = fma(e, kLn2High, fma(s, series, e * kLn2Low));
  const Expr outside = select(eq(x, 0), constant(DType::F32, -kInf), kNaN);
  return select(gt(x, 0), select(lt(x, kInf), finite, x), outside);
}

Expr log1p_polynomial(Expr x) {
  // The quotient undoes the rounding of 1 + x.
  const Expr u = x + 1;
  return select(eq(u, 1) | eq(u, kInf), x, log_polynomial(u) * (x / (u - 1)));
}

/// `x * top(x^2) / bottom(x^2)` up to `limit`. Past it the value grows until it is clamped to 1.
Expr odd_sigmoid(Expr x, double limit, std::initializer_list<double> top,
                 std::initializer_list<double> bottom) {
  const Expr square = min(x * x, limit * limit);
  return clamp(x * polynomial(square, top) / polynomial(square, bottom), -1, 1);
}

Expr tanh_polynomial(Expr x) {
  return odd_sigmoid(
      x, 9, {9.999999795e-01, 1.338102694e-01, 3.495589568e-03, 2.060910183e-05, 1.335468081e-08},
      {1, 4.671434254e-01, 2.587698795e-02, 3.285636992e-04, 7.776567831e-07});
}

Expr erf_polynomial(Expr x) {
  return odd_sigmoid(
      x, 3.9,
      {1.128379148, 1.896666348e-01, 5.266805929e-02, 3.738338635e-03, 2.850620727e-04,
       2.066474540e-06},
      {1, 5.014204604e-01, 1.138188810e-01, 1.491426193e-02, 1.157374479e-03, 3.827002986e-05});
}

Expr erfc_polynomial(Expr x) {
  // At these ends the result is 2 or 0, and is reached without a slow underflow.
  const Expr a = abs(clamp(x, -4.5, 12));
  const Expr t = 1 / fma(a, 0.5, 1);
  const Expr scaled =
      t * polynomial(t, {2.820658876e-01, 2.828278570e-01, 2.389042151e-01, 2.242592444e-01,
                         -9.441931498e-02, 4.136992136e-01, -6.605821089e-01, 4.216296920e-01,
                         -1.200686269e-01, 1.168392061e-02});
  // exp would magnify the rounding of the square, so that is taken back out.
  const Expr exponent = -a * a;
  const Expr tail = fma(-fma(a, a, exponent), scaled, scaled) * exp_polynomial(exponent);
  return select(lt(x, 0), 2 - tail, tail);
}

}  // namespace

Expr exp_up_to_zero(Expr x) { return exp_polynomial(x, true); }

Expr expand_math(Expr root) {
  return transform(
      root, [](Expr expr) { return !expr.is_const(); },
      [](Expr expr) {
        if (expr.dtype() != DType::F32) return expr;
        switch (expr.op()) {
          case Op::Exp: return exp_polynomial(expr.arg(0));
          case Op::Expm1: return expm1_polynomial(expr.arg(0));
          case Op::Log: return log_polynomial(expr.arg(0));
          case Op::Log1p: return log1p_polynomial(expr.arg(0));
          case Op::Tanh: return tanh_polynomial(expr.arg(0));
          case Op::Erf: return erf_polynomial(expr.arg(0));
          case Op::Erfc: return erfc_polynomial(expr.arg(0));
          default: return expr;
        }
      });
}

}  // namespace tw
