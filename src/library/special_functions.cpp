#include "library/special_functions.h"

#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <numbers>

#include "base/function_ref.h"
#include "library/elements.h"

namespace tw::library {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kPi = std::numbers::pi;
constexpr double kPrecision = 4 * std::numeric_limits<double>::epsilon();
/// A series that has not converged by then gives NaN. A guess.
constexpr int kMaxTerms = 100'000;
/// Recurrences carry an argument this far before an asymptotic series takes over. A guess.
constexpr double kAsymptotic = 16;
/// B2, B4 and so on.
constexpr std::array kBernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6};

bool is_whole(double x) { return x == std::floor(x); }

double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

/// 1 + r(1) + r(1) r(2) + ...
double sum_series(FunctionRef<double(double)> ratio) {
  double sum = 1;
  double term = 1;
  for (int n = 1; n < kMaxTerms; ++n) {
    term *= ratio(n);
    sum += term;
    if (!(std::abs(term) > kPrecision * std::abs(sum))) return sum;
  }
  return kNan;
}

/// 1 + d(1) / (1 + d(2) / (1 + ...)), by Lentz's method.
double continued_fraction(FunctionRef<double(int)> numerator) {
  const auto nonzero = [](double x) { return x == 0 ? 1e-300 : x; };
  double value = 1;
  double above = 1;
  double below = 0;
  for (int n = 1; n < kMaxTerms; ++n) {
    above = nonzero(1 + numerator(n) / above);
    below = 1 / nonzero(1 + numerator(n) * below);
    value *= above * below;
    if (!(std::abs(above * below - 1) > kPrecision)) return value;
  }
  return kNan;
}

double digamma(double x) {
  if (x <= 0 && is_whole(x)) return x == 0 ? -kInf : kNan;
  double sum = 0;
  if (x < 0) {
    sum = -kPi / std::tan(kPi * (x - std::round(x)));
    x = 1 - x;
  }
  while (x < kAsymptotic) sum -= 1 / x++;
  for (int k = 1; k <= std::ssize(kBernoulli); ++k) {
    sum -= kBernoulli[k - 1] / (2 * k * std::pow(x, 2 * k));
  }
  return sum + std::log(x) - 0.5 / x;
}

/// By the Euler-Maclaurin formula.
double hurwitz_zeta(double s, double q) {
  if (s == 1) return kInf;
  if (!(s > 1) || !(q > -kMaxTerms) || (q <= 0 && !is_whole(s))) return kNan;
  if (q <= 0 && is_whole(q)) return is_whole(s / 2) ? kInf : kNan;
  double sum = 0;
  for (int n = 0; n < kAsymptotic || q < kAsymptotic; ++n) sum += std::pow(q++, -s);
  const double first = std::pow(q, -s);
  if (first == 0) return sum;
  sum += first * (q / (s - 1) + 0.5);
  double factor = first * s / (2 * q);
  for (int k = 1; k <= std::ssize(kBernoulli); ++k) {
    sum += kBernoulli[k - 1] * factor;
    factor *= (s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2) * q * q);
  }
  return sum;
}

double polygamma(double n, double x) {
  if (n < 0 || !is_whole(n)) return kNan;
  if (n == 0) return digamma(x);
  return (is_whole(n / 2) ? -1 : 1) * std::tgamma(n + 1) * hurwitz_zeta(n + 1, x);
}

double incomplete_gamma(double a, double x, bool upper) {
  if (!(a > 0) || !(x >= 0)) return kNan;
  if (x == kInf) return upper ? 0 : 1;
  const double front = std::exp(a * std::log(x) - x - log_gamma(a));
  if (x < a + 1) {
    const double lower_part = front / a * sum_series([&](double n) { return x / (a + n); });
    return upper ? 1 - lower_part : lower_part;
  }
  const double start = x + 1 - a;
  const auto numerator = [&](int n) {
    return n * (a - n) / ((start + 2 * n - 2) * (start + 2 * n));
  };
  const double upper_part = front / (start * continued_fraction(numerator));
  return upper ? upper_part : 1 - upper_part;
}

double incomplete_beta(double a, double b, double x) {
  if (!(a > 0) || !(b > 0) || !(x >= 0 && x <= 1)) return kNan;
  // The fraction converges quickly only below the mean.
  const bool mirrored = x > (a + 1) / (a + b + 2);
  if (mirrored) {
    std::swap(a, b);
    x = 1 - x;
  }
  const double front = std::exp(log_gamma(a + b) - log_gamma(a) - log_gamma(b) + a * std::log(x) +
                                b * std::log1p(-x));
  const auto numerator = [&](int n) {
    const int m = n / 2;
    return (n % 2 == 0 ? m * (b - m) : -(a + m) * (a + b + m)) * x / ((a + n - 1) * (a + n));
  };
  const double part = front / (a * continued_fraction(numerator));
  return mirrored ? 1 - part : part;
}

/// The y >= 0 whose erf is `inside` and whose erfc is `outside`. The smaller of them is the exact
/// one.
double solve_erf(double inside, double outside) {
  if (!(outside > 0)) return outside == 0 ? kInf : kNan;
  // A guess.
  constexpr int kNewtonSteps = 8;
  double y = inside < outside ? inside : std::sqrt(-std::log(outside));
  for (int step = 0; step < kNewtonSteps; ++step) {
    const double slope = 2 * std::numbers::inv_sqrtpi * std::exp(-y * y);
    // In the tail, the logarithm of erfc is much closer to a line than erfc is.
    const double tail = std::erfc(y);
    y += (inside < outside ? inside - std::erf(y) : tail * std::log(tail / outside)) / slope;
  }
  return y;
}

double inverse_erf(double x) { return std::copysign(solve_erf(std::abs(x), 1 - std::abs(x)), x); }

double normal_quantile(double p) {
  const double y = solve_erf(std::abs(2 * p - 1), 2 * std::min(p, 1 - p));
  return std::copysign(y * std::numbers::sqrt2, p - 0.5);
}

double scaled_bessel_i(double order, double x) {
  const double size = std::abs(x);
  if (size < 2 * kAsymptotic) {
    const double sum = sum_series([&](double n) { return x * x / (4 * n * (n + order)); });
    return sum * std::pow(x / 2, order) * std::exp(-size);
  }
  const double sum = sum_series(
      [&](double n) { return ((2 * n - 1) * (2 * n - 1) - 4 * order * order) / (8 * n * size); });
  return (order == 1 && x < 0 ? -sum : sum) / std::sqrt(2 * kPi * size);
}

}  // namespace

void special_function(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  using Arguments = std::array<double, 3>;
  static const std::map<std::string_view, double (*)(Arguments)> functions = {
      {"digamma", [](Arguments x) { return digamma(x[0]); }},
      {"hurwitz_zeta", [](Arguments x) { return hurwitz_zeta(x[0], x[1]); }},
      {"incomplete_beta", [](Arguments x) { return incomplete_beta(x[0], x[1], x[2]); }},
      {"inverse_erf", [](Arguments x) { return inverse_erf(x[0]); }},
      {"lower_gamma", [](Arguments x) { return incomplete_gamma(x[0], x[1], false); }},
      {"normal_quantile", [](Arguments x) { return normal_quantile(x[0]); }},
      {"polygamma", [](Arguments x) { return polygamma(x[0], x[1]); }},
      {"scaled_bessel_i0", [](Arguments x) { return scaled_bessel_i(0, x[0]); }},
      {"scaled_bessel_i1", [](Arguments x) { return scaled_bessel_i(1, x[0]); }},
      {"upper_gamma", [](Arguments x) { return incomplete_gamma(x[0], x[1], true); }},
  };
  const auto function = functions.at(call.strings[0]);
  outputs[0].reset(DType::F64, inputs[0].dims());
  const std::span<double> results = outputs[0].as<double>();
  for (int64_t position = 0; position < std::ssize(results); ++position) {
    Arguments arguments = {};
    for (size_t k = 0; k < inputs.size(); ++k) arguments[k] = Elements<double>(inputs[k])[position];
    results[position] = function(arguments);
  }
}

}  // namespace tw::library
