#include <bit>
#include <cmath>

#include "backends/cpu/compile_cpu.h"
#include "graph/builder.h"
#include "support/compare.h"

namespace tw::test {
namespace {

class VectorMath : public testing::TestWithParam<Op> {};

TEST_P(VectorMath, IsWithinAFewUlpOverAllFloats) {
  constexpr int64_t kStride = 20'011;
  constexpr double kMostUlp = 7;
  constexpr double kLeastNormal = 0x1p-126;
  Tensor x(DType::F32, {(int64_t{1} << 32) / kStride});
  const std::span<float> values = x.as<float>();
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = std::bit_cast<float>(static_cast<uint32_t>(i * kStride));
  std::ranges::copy(std::vector{INFINITY, -INFINITY, -1.0F, 1.0F, 88.72F, 88.73F, -87.3F, 0.0F},
                    values.begin());

  Builder builder;
  const Value input = builder.input("x", {DType::F32, {symbol("N")}});
  builder.output("y", builder.compute(input.shape(), [&](const Indices& i) {
    return unary(GetParam(), input(i));
  }));
  const Graph graph = builder.finish();
  for (const char* target : {"", "cpu:x86-64"}) {
#if !defined(__x86_64__)
    if (*target != 0) continue;
#endif
    // Without FMA, the square inside erfc's exponential keeps its rounding error.
    const double most_ulp = GetParam() == Op::Erfc && *target != 0 ? 100 : kMostUlp;
    Tensors outputs;
    compile_for_cpu(graph, {.threads = 1, .target = target})->run({&x, 1}, outputs);
    for (size_t i = 0; i < values.size(); ++i) {
      const double exact = apply(GetParam(), DType::F32, Scalar::of_float(values[i])).as_float();
      const double got = outputs[0].as<float>()[i];
      if (exact == got || (std::isnan(exact) && std::isnan(got))) continue;
      const double ulp = std::ldexp(1.0, std::ilogb(std::max(std::fabs(exact), kLeastNormal)) - 23);
      ASSERT_TRUE(std::isfinite(exact) && std::fabs(got - exact) <= most_ulp * ulp)
          << "at " << values[i] << ": " << got << " for " << exact << ", " << (got - exact) / ulp
          << " ulp";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Polynomials, VectorMath,
                         testing::Values(Op::Exp, Op::Expm1, Op::Log, Op::Log1p, Op::Tanh, Op::Erf,
                                         Op::Erfc),
                         [](const auto& info) { return std::string(name_of(info.param)); });

}  // namespace
}  // namespace tw::test
