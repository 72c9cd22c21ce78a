// NaN, Inf, huge values, exact zeros and ties: -O3 against the reference interpreter.

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "backends/cpu/codegen/cpu_target.h"
#include "backends/cpu/compile_cpu.h"
#include "graph/builder.h"
#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduction.h"
#include "support/compare.h"
#include "support/random.h"
#include "support/random_graph.h"

namespace tw::test {
namespace {

Tensors run_compiled(const Graph& graph, const Tensors& inputs) {
  Tensors outputs;
  compile_for_cpu(graph, {.threads = 2})->run(inputs, outputs);
  return outputs;
}

/// Equal numbers, with zeros of equal sign, or both NaN.
bool is_same(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

void expect_same_bits(const Graph& graph, const Tensors& inputs) {
  const Tensors expected = interpret(graph, inputs);
  const Tensors actual = run_compiled(graph, inputs);
  for (size_t output = 0; output < expected.size(); ++output) {
    for (int64_t i = 0; i < expected[output].size(); ++i) {
      ASSERT_TRUE(is_same(expected[output].float_at(i), actual[output].float_at(i)))
          << "output " << output << " has " << actual[output].float_at(i) << " at " << i << ", not "
          << expected[output].float_at(i) << '\n'
          << brief_text(graph);
    }
  }
}

double special_value(Random& random) {
  const double magnitude = random.pick<double>(
      {0, 0, 1, 0.5, 2.5, 0.1, 41, 123, 1e6, 1e20, FLT_MAX, 1e-20, 1e-42, INFINITY, NAN});
  return random.one_in(2) ? magnitude : -magnitude;
}

Tensor filled(const Dims& dims, FunctionRef<double()> element) {
  std::vector<double> values(element_count(dims));
  std::ranges::generate(values, element);
  return floats(dims, values);
}

/// One operation that IEEE 754 defines to the last bit.
Expr exact_step(int kind, Expr a, Expr b, double c) {
  switch (kind) {
    case 0: return a + b;
    case 1: return a - b;
    case 2: return a * b;
    case 3: return a * a;
    case 4: return a / b;
    case 5: return a * c;
    case 6: return a / c;
    case 7: return a + c;
    case 8: return sqrt(a);
    case 9: return floor(a);
    case 10: return unary(Op::Round, a);
    case 11: return max(a, b);
    case 12: return select(le(a, b), a, -b);
    default: return cast(DType::F32, cast(DType::I32, a));
  }
}
constexpr int kExactSteps = 14;

TEST(SpecialValues, ElementwiseArithmeticRoundsWhereTheModelDoes) {
  for (const uint64_t seed : seeds(30)) {
    SCOPED_TRACE(cat("seed ", seed));
    Random random(seed);
    Builder builder;
    std::vector<Value> pool = {builder.input("x", {DType::F32, {500}}),
                               builder.input("y", {DType::F32, {500}})};
    for (int step = 0; step < 16; ++step) {
      const int kind = random.below(random.one_in(2) ? 4 : kExactSteps);
      const double c = random.pick<double>({0, 1, -1, 0.1, 3, 41, 4, 1e30});
      const Value a = pool[random.below(std::ssize(pool))];
      const Value b = pool[random.below(std::ssize(pool))];
      pool.push_back(ops::map(a, b, [&](Expr p, Expr q) { return exact_step(kind, p, q, c); }));
      if (step >= 12) builder.output(cat('z', step), pool.back());
    }
    const auto element = [&] {
      return random.one_in(2) ? special_value(random) : random.real(-2, 2);
    };
    const Tensor x = filled({500}, element);
    expect_same_bits(builder.finish(), {x, random.one_in(3) ? x : filled({500}, element)});
  }
}

TEST(SpecialValues, WhatFollowsAnExactSumRoundsWhereTheModelDoes) {
  for (const uint64_t seed : seeds(12)) {
    SCOPED_TRACE(cat("seed ", seed));
    Random random(seed);
    const auto whole = [&] { return static_cast<double>(random.between(-3, 3)); };
    Builder builder;
    const Dims dims = {1, 6, 5, 32};
    const Value x = builder.input("x", {DType::F32, {1, 6, 5, 32}});
    const Value sum = seed % 2 == 0
                          ? ops::matmul(x, builder.constant(filled({32, 32}, whole)))
                          : ops::convolution(x, builder.constant(filled({3, 3, 32, 32}, whole)),
                                             {.padding = ops::Padding::SameUpper});
    const auto by_channel = [&] {
      return builder.constant(filled({32}, [&] { return random.pick<double>({3, 7, 41, 0.1}); }));
    };
    Value y = random.one_in(2) ? ops::add(sum, builder.constant(filled({32}, whole))) : sum;
    y = random.one_in(2) ? ops::divide(y, by_channel()) : ops::multiply(y, by_channel());
    const int last = random.pick({0, 8, 9, 10, 13});
    builder.output("y", ops::map(y, [&](Expr v) { return exact_step(last, v, v, 0); }));
    Tensor image = filled(dims, whole);
    image.set(random.below(image.size()), Scalar::of_float(random.pick({NAN, INFINITY, 0.0F})));
    expect_same_bits(builder.finish(), {image});
  }
}

/// A 3x3 convolution that Winograd's algorithm takes, at random.
struct WideConvolution {
  explicit WideConvolution(Random& random)
      : dims{random.between(1, 2), random.between(6, 13), random.between(6, 13), 32},
        is_open(random.one_in(3)),
        padding(random.one_in(3) ? ops::Padding::Explicit : ops::Padding::SameUpper),
        filter(random.tensor(DType::F32, {3, 3, 32, random.pick({32, 37})})) {
    // Some taps of all channels are zero, as in an edge detector.
    const int64_t tap = filter.size() / 9;
    for (int64_t first = 0; first < filter.size(); first += tap) {
      if (random.one_in(4)) std::fill_n(&filter.as<float>()[first], tap, 0.0F);
    }
  }

  /// With `of_magnitudes`, the sum of the terms' absolute values.
  [[nodiscard]] Graph graph(bool of_magnitudes) const {
    Builder builder;
    const Shape shape = {dims[0], is_open ? symbol("H") : dims[1], is_open ? symbol("W") : dims[2],
                         dims[3]};
    const auto operand = [&](Value v) { return of_magnitudes ? ops::unary(Op::Abs, v) : v; };
    const Value x = operand(builder.input("x", {DType::F32, shape}));
    builder.output("y",
                   ops::convolution(x, operand(builder.constant(filter)), {.padding = padding}));
    return builder.finish();
  }

  Dims dims;
  bool is_open;
  ops::Padding padding;
  Tensor filter;
};

TEST(SpecialValues, AConvolutionKeepsThemInsideTheirWindows) {
  for (const uint64_t seed : seeds(8)) {
    SCOPED_TRACE(cat("seed ", seed));
    Random random(seed);
    const WideConvolution layer(random);
    Target target = cpu_target("");
    target.vector_bytes = random.pick({16, 32, 64});
    const std::unique_ptr<Executable> compiled =
        compile_for_cpu(layer.graph(false), {.threads = 2}, target);

    // Most pixels of every other image are zero, so that many windows are.
    Tensor image = random.tensor(DType::F32, layer.dims);
    for (int64_t first = 0; seed % 2 == 0 && first < image.size(); first += 32) {
      if (!random.one_in(6)) std::fill_n(&image.as<float>()[first], 32, 0.0F);
    }
    Tensors clean;
    compiled->run({&image, 1}, clean);
    Tensor marks = filled(layer.dims, [] { return 0.0; });
    for (const double value : std::vector<double>{1e6, -1e30, INFINITY, -INFINITY, NAN}) {
      if (random.one_in(3)) continue;
      const int position = random.below(image.size());
      image.set(position, Scalar::of_float(value));
      marks.set(position, Scalar::of_float(NAN));
    }
    Tensors actual;
    compiled->run({&image, 1}, actual);

    const Tensor expected = interpret(layer.graph(false), {image})[0];
    const Tensor magnitudes = interpret(layer.graph(true), {image})[0];
    const Tensor reached = interpret(layer.graph(false), {marks})[0];
    for (int64_t i = 0; i < expected.size(); ++i) {
      const double got = actual[0].float_at(i);
      const double wanted = expected.float_at(i);
      const double error = 2e-6 * magnitudes.float_at(i) + 1e-3 * std::fabs(wanted);
      ASSERT_TRUE(std::isfinite(wanted) ? std::fabs(got - wanted) <= error : is_same(got, wanted))
          << got << " at " << i << ", not " << wanted;
      ASSERT_TRUE(std::isnan(reached.float_at(i)) || got == clean[0].float_at(i)) << "at " << i;
    }
  }
}

TEST(SpecialValues, GoThroughRandomGraphs) {
  for (const uint64_t seed : seeds(40)) {
    RandomModel model = random_model(seed + 1000);
    SCOPED_TRACE(cat("seed ", seed, ":\n", brief_text(model.graph)));
    Random random(seed);
    Tensors& inputs = model.requests[1];
    for (Tensor& input : inputs) {
      for (int64_t i = 0; is_float(input.dtype()) && i < input.size(); ++i) {
        if (random.one_in(4)) input.set(i, Scalar::of_float(random.pick({0.0, 0.0, 1.0, -0.5})));
        if (random.one_in(100))
          input.set(i, Scalar::of_float(random.pick({NAN, INFINITY, -INFINITY})));
      }
    }
    ASSERT_TRUE(same_results(interpret(model.graph, inputs), run_compiled(model.graph, inputs)));
  }
}

/// Equal terms round the same way again and again, which is the worst case for a running sum.
TEST(LongSums, KeepTheirDigits) {
  constexpr int64_t kTerms = 100'003;
  for (const Expr length : {Expr(kTerms), symbol("T")}) {
    Builder builder;
    const Value x = builder.input("x", {DType::F32, {length, 8}});
    const Value rows = builder.input("rows", {DType::F32, {3, length}});
    builder.output("columns", ops::reduce(Reducer::Sum, x, {0}, false));
    builder.output("rows", ops::reduce(Reducer::Sum, rows, {1}, false));
    builder.output("all", ops::reduce(Reducer::Sum, x, {0, 1}, false));
    builder.output("product", ops::matmul(rows, x));
    const Graph graph = builder.finish();
    const Tensors inputs = {filled({kTerms, 8}, [] { return 0.1; }),
                            filled({3, kTerms}, [] { return 0.7; })};
    const Tensors expected = interpret(graph, inputs);
    const Tensors actual = run_compiled(graph, inputs);
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(same_results({expected[i]}, {actual[i]}, i < 3 ? 5e-7 : 1e-5)) << i;
  }
}

TEST(SpecialValues, ExpUnderflowsGradually) {
  Builder builder;
  builder.output("y", ops::unary(Op::Exp, builder.input("x", {DType::F32, {8}})));
  expect_same_bits(builder.finish(),
                   {floats({8}, {0, -100, -103, -104, -120, -1e4, -INFINITY, 89})});
}

}  // namespace
}  // namespace tw::test
