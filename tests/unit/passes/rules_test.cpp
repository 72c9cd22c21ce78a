#include "passes/rules.h"

#include <cmath>

#include "expr/traverse.h"
#include "graph/evaluate.h"
#include "passes/apply_rules.h"
#include "support/compare.h"
#include "support/random.h"

namespace tw::test {
namespace {

constexpr int kTrials = 200;

/// Relaxed rules get ordinary positive numbers, and the others every kind.
Scalar random_scalar(Random& random, DType dtype, Fidelity fidelity) {
  if (!is_float(dtype)) {
    const int64_t value =
        random.pick({lowest(dtype).as_int(), highest(dtype).as_int(), random.between(-2, 2),
                     random.between(-70, 70), static_cast<int64_t>(random.bits())});
    return Scalar::of_int(wrap_to(dtype, value));
  }
  if (fidelity == Fidelity::Relaxed) return Scalar::of_float(round_to(dtype, random.real(0.5, 2)));
  const auto exponent = static_cast<int>(
      random.pick({random.between(-4, 4), random.between(-30, 30), random.between(-1080, 1030)}));
  const double magnitude =
      random.pick<double>({0, 1, INFINITY, NAN, std::ldexp(1, exponent),
                           std::ldexp(random.real(1, 2), exponent), random.real(0, 300)});
  return Scalar::of_float(round_to(dtype, random.one_in(2) ? magnitude : -magnitude));
}

bool agree(DType dtype, Fidelity fidelity, Scalar a, Scalar b) {
  if (a == b || !is_float(dtype)) return a == b;
  const double x = a.as_float();
  const double y = b.as_float();
  if (std::isnan(x) && std::isnan(y)) return true;
  if (fidelity == Fidelity::Exact || !std::isfinite(x) || (x == 0 && y == 0)) return false;
  double epsilon = 1;
  while (round_to(dtype, 1 + epsilon / 2) != 1) epsilon /= 2;
  double smallest = 1;
  while (round_to(dtype, smallest / 2) != 0) smallest /= 2;
  const double scale = fidelity == Fidelity::Relaxed ? std::fabs(x) + 2 : std::fabs(x);
  return std::fabs(x - y) <= 3 * std::max(epsilon * scale, smallest);
}

void try_rule(const Rule& rule, Random& random) {
  int tried = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    Tensors values(kWildcards);
    std::vector<Expr> shown(kWildcards);
    for (const Expr wildcard : loads_in(rule.before)) {
      shown[wildcard.id()] =
          Expr(wildcard.dtype(), random_scalar(random, wildcard.dtype(), rule.fidelity));
      values[wildcard.id()] = Tensor(wildcard.dtype(), {});
      values[wildcard.id()].set(0, shown[wildcard.id()].value());
    }
    if (rule.condition != nullptr && !rule.condition(shown[kFirstConstantWildcard])) continue;
    ++tried;
    const DType dtype = rule.before.dtype();
    const Scalar before = evaluate({rule.before}, {}, values, {}).at(0);
    const Scalar after = evaluate({rule.after}, {}, values, {}).at(0);
    ASSERT_TRUE(agree(dtype, rule.fidelity, before, after)) << cat(
        rule.name, " on ", shown, " gives ", Expr(dtype, after), ", not ", Expr(dtype, before));
  }
  EXPECT_GT(tried, 10) << rule.name;
}

TEST(Rules, HoldOnRandomValues) {
  Random random(1);
  for (int type = 0; type <= static_cast<int>(DType::F64); ++type) {
    for (const Rule& rule : rules_for(static_cast<DType>(type))) {
      ASSERT_EQ(rule.before.dtype(), rule.after.dtype()) << rule.name;
      try_rule(rule, random);
    }
  }
}

TEST(Rules, ApplyInsideExpressionsAndToEitherOperandOrder) {
  const Expr x = load(7, DType::F32, {});
  EXPECT_EQ(apply_rules(exp(1 * pow(-(-x), 2)) / 4, {}), exp(x * x) * 0.25);
  EXPECT_EQ(apply_rules(cast(DType::F32, cast(DType::F64, x)), {}), x);
}

TEST(Rules, LeaveWhatIsFalseForMachineNumbers) {
  const Expr x = load(7, DType::F32, {});
  for (const Expr expr :
       {x * 0, x - x, x / x, x + 0, floor(x / 49), cast(DType::F32, cast(DType::I32, x))}) {
    EXPECT_EQ(apply_rules(expr, {}), expr) << cat(expr);
  }
  EXPECT_EQ(apply_rules(x * 0, {.relaxed_math = true}), constant(DType::F32, 0));
}

TEST(Rules, KeepChecks) {
  const Expr id = load(0, DType::I32, {});
  const Expr vanishing = load(1, DType::I32, Indices{checked_index(id, 0, 4, 0, "Gather")}) * 0;
  EXPECT_EQ(apply_rules(vanishing, {.relaxed_math = true}), vanishing);
}

}  // namespace
}  // namespace tw::test
