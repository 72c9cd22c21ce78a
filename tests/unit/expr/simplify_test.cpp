#include <gtest/gtest.h>

#include "base/text.h"
#include "expr/index.h"
#include "expr/sizes.h"
#include "expr/traverse.h"
#include "support/random.h"

namespace tw {
namespace {

TEST(Simplify, PolynomialsHaveOneForm) {
  const Expr n = symbol("N");
  const Expr i = var(0, n);
  EXPECT_EQ((i + 1) * (n + 2) - n, n * i + i * 2 + 2);
  EXPECT_EQ(i - i, Expr(0));
  EXPECT_EQ(exact_quotient(n * 49152, n * 128), Expr(384));
  EXPECT_EQ(exact_quotient(n * 6 + 1, 3), std::nullopt);
  EXPECT_EQ(stride_of(i * n + var(1, 4), 0), n);
  EXPECT_EQ(stride_of(i / 2, 0), std::nullopt);
}

TEST(Simplify, AReshapeAndItsInverseCancel) {
  const Expr n = symbol("N");
  const Expr t = symbol("T");
  for (const Shape& shape : {Shape{n, 19, 64}, Shape{n, t, 12, 32}, Shape{3, 1, 5, 7}}) {
    const Indices i = vars_over(shape);
    EXPECT_EQ(delinearize(linearize(i, shape), shape), i) << cat(shape);
    const Expr position = var(0, product(shape));
    EXPECT_EQ(linearize(delinearize(position, shape), shape), position) << cat(shape);
  }
}

TEST(Simplify, RangesDecideComparisons) {
  const Expr n = symbol("N");
  const Expr i = var(0, n);
  const Expr j = var(1, 8);
  EXPECT_EQ(lt(i * 8 + j, n * 8), boolean(true));
  EXPECT_EQ(lt(j + 8, 8), boolean(false));
  EXPECT_FALSE(lt(i, 8).is_const());
  EXPECT_EQ(min(j, 7), j);
  EXPECT_FALSE(provably_le(1, n));
}

/// An expression as built, and its value by plain arithmetic at each of some points.
struct Sample {
  Expr expr;
  std::vector<int64_t> values;
};

/// Random index expressions over two symbols and three variables.
class IndexSampler {
 public:
  static constexpr int kPoints = 24;

  explicit IndexSampler(uint64_t seed) : random_(seed) {
    sizes_ = {sampled(symbol("N"), [&](int) { return random_.between(1, 7); }),
              sampled(symbol("T"), [&](int) { return random_.between(1, 5); })};
    for (int id = 0; id < 3; ++id) {
      const Sample extent = size();
      variables_.push_back(sampled(var(id, extent.expr), [&](int point) {
        const int64_t last = extent.values[point] - 1;
        return random_.pick({int64_t{0}, last, random_.between(0, last)});
      }));
    }
  }

  Sample index(int depth) {
    if (depth == 0) return random_.one_in(4) ? number(-6, 9) : variables_[random_.below(3)];
    const Op op = random_.pick(
        {Op::Add, Op::Add, Op::Add, Op::Sub, Op::Mul, Op::Mul, Op::Div, Op::Mod, Op::Min, Op::Max});
    const Sample a = index(depth - 1);
    const bool scales = op == Op::Mul || op == Op::Div || op == Op::Mod;
    return combined(op, a, scales || random_.one_in(5) ? size() : index(random_.below(depth)));
  }

  static Sample combined(Op op, const Sample& a, const Sample& b) {
    return sampled(binary(op, a.expr, b.expr), [&](int point) {
      return apply(op, DType::Index, Scalar::of_int(a.values[point]),
                   Scalar::of_int(b.values[point]))
          .as_int();
    });
  }

  /// Evaluates the simplified form, with no further simplification.
  [[nodiscard]] int64_t value_at(Expr expr, int point) const {
    for (const std::vector<Sample>* leaves : {&sizes_, &variables_}) {
      for (const Sample& leaf : *leaves) {
        if (leaf.expr == expr) return leaf.values[point];
      }
    }
    if (expr.is_const()) return expr.value().as_int();
    return apply(expr.op(), expr.arg(0).dtype(), Scalar::of_int(value_at(expr.arg(0), point)),
                 Scalar::of_int(value_at(expr.args().back(), point)))
        .as_int();
  }

 private:
  static Sample sampled(Expr expr, FunctionRef<int64_t(int)> value) {
    Sample sample{expr, {}};
    for (int point = 0; point < kPoints; ++point) sample.values.push_back(value(point));
    return sample;
  }

  Sample number(int64_t low, int64_t high) {
    const int64_t value = random_.between(low, high);
    return sampled(value, [&](int) { return value; });
  }

  /// A positive size.
  Sample size() {
    const Sample constant = number(1, 8);
    if (!random_.one_in(3)) return constant;
    return combined(random_.pick({Op::Mul, Op::Mul, Op::Add, Op::Min}), sizes_[random_.below(2)],
                    constant);
  }

  test::Random random_;
  std::vector<Sample> sizes_;
  std::vector<Sample> variables_;
};

TEST(Simplify, KeepsValuesAndProvesOnlyWhatIsTrue) {
  for (const uint64_t seed : test::seeds(4000)) {
    IndexSampler sampler(seed);
    const Sample a = sampler.index(4);
    const Sample b = sampler.index(2);
    const Bounds bounds = bounds_of(a.expr);
    SCOPED_TRACE(cat("seed ", seed, ": ", a.expr, " and ", b.expr));
    for (const Sample& sample :
         {a, IndexSampler::combined(Op::Le, a, b), IndexSampler::combined(Op::Eq, a, b)}) {
      for (int point = 0; point < IndexSampler::kPoints; ++point) {
        ASSERT_EQ(sampler.value_at(sample.expr, point), sample.values[point]) << cat(sample.expr);
      }
    }
    for (int point = 0; point < IndexSampler::kPoints; ++point) {
      ASSERT_TRUE(!bounds.lowest.defined() ||
                  sampler.value_at(bounds.lowest, point) <= a.values[point]);
      ASSERT_TRUE(!bounds.highest.defined() ||
                  sampler.value_at(bounds.highest, point) >= a.values[point]);
    }
  }
}

TEST(Print, NamesSharedSubexpressions) {
  Expr doubling = load(0, DType::F32, Indices{var(0, 4) * 2 - 1});
  EXPECT_EQ(cat(doubling * 0.1 + 2), "$0[i0*2-1] * 0.1 + 2.0");
  for (int i = 0; i < 60; ++i) doubling = doubling * doubling;
  EXPECT_LT(cat(doubling).size(), 2000);
}

}  // namespace
}  // namespace tw
