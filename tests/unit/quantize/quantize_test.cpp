#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <limits>

#include "graph/builder.h"
#include "load/full_toolchain.h"
#include "quantize/encoding.h"
#include "quantize/knapsack.h"
#include "quantize/output_error.h"
#include "quantize/quantize_model.h"
#include "saved/twm_file.h"
#include "support/random.h"

namespace tw::quantize {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor random_floats(Dims dims, uint64_t seed) {
  return test::Random(seed).tensor(DType::F32, std::move(dims));
}

Tensor floats(const std::vector<double>& values) {
  return Tensor::of_floats(DType::F32, {std::ssize(values)}, values);
}

TEST(Encoding, Float16RoundsAsTheInterpreterDoes) {
  Weights weights{random_floats({1, 40, 64}, 1)};
  const std::span<float> values = weights.values.as<float>();
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = std::ldexp(values[i], static_cast<int>(i % 40) - 27);
  std::ranges::copy(
      std::array{0.0F, 65504.0F, 0x1p-25F, 0x3p-25F, 0x1.002p0F, 0x1.006p0F, 0x1.ffep-15F},
      values.begin());
  const Encoding encoding = encode(weights, Form::Float16Weights, {}).value();
  const Tensor decoded = decode(encoding, weights);
  for (int64_t i = 0; i < decoded.size(); ++i) {
    ASSERT_EQ(encoding.elements.float_at(i), round_to(DType::F16, values[i])) << values[i];
    ASSERT_EQ(decoded.float_at(i), encoding.elements.float_at(i));
  }
  values[0] = 70000;
  EXPECT_FALSE(encode(weights, Form::Float16Weights, {}));
}

/// The squared error of `rows` times the weights, once those are rounded for `seen`.
double error_of_product(const Weights& weights, const SeenRows& seen, std::span<const float> rows) {
  const Tensor rounded = decode(encode(weights, Form::Int8Weights, seen).value(), weights);
  double total = 0;
  for (size_t start = 0; start < rows.size(); start += weights.terms()) {
    for (int64_t n = 0; n < weights.columns(); ++n) {
      double error = 0;
      for (int64_t k = 0; k < weights.terms(); ++k) {
        const int64_t at = k * weights.columns() + n;
        error += rows[start + k] * (rounded.as<float>()[at] - weights.values.as<float>()[at]);
      }
      total += error * error;
    }
  }
  return total;
}

TEST(Encoding, FeedbackHelpsOnCorrelatedRowsAndDoesNoHarmOnOthers) {
  const Weights weights{random_floats({1, 160, 32}, 1)};
  for (const auto& [mean, most] : {std::pair{2.0F, 0.5}, {0.0F, 1.02}}) {
    const auto rows = [offset = mean](uint32_t seed) {
      const Tensor tensor = random_floats({64, 160}, seed);
      std::vector<float> values;
      for (const float value : tensor.as<float>()) values.push_back(value + offset);
      return values;
    };
    EXPECT_LT(error_of_product(weights, {rows(2)}, rows(3)),
              most * error_of_product(weights, {}, rows(3)));
  }
}

TEST(OutputError, FollowsTheRuleOfEachType) {
  const auto error = [](const Tensor& got, const Tensor& wanted) {
    return output_errors({{got}}, {{wanted}})[0].value;
  };
  EXPECT_DOUBLE_EQ(error(floats({3, 5, -kInfinity}), floats({3, 4, -kInfinity})), 0.2);
  EXPECT_EQ(error(floats({0, 0}), floats({0, 0})), 0);
  EXPECT_EQ(error(floats({0, 1}), floats({0, 0})), kInfinity);
  EXPECT_EQ(error(floats({1, std::nan("")}), floats({1, 2})), kInfinity);
  EXPECT_EQ(error(floats({1}), floats({1, 0})), kInfinity);
  EXPECT_EQ(error(Tensor::of_ints(DType::I64, {4}, std::vector<int64_t>{1, 2, 3, 900}),
                  Tensor::of_ints(DType::I64, {4}, std::vector<int64_t>{1, 2, 3, 4})),
            0.25);
}

TEST(Knapsack, LeavesTheMostSensitiveAndCorrectsForErrorsThatAddUp) {
  const std::vector<std::vector<Offer>> offers = {
      {{1, 0.1}, {2, 3}}, {{1, 0.1}, {2, 0.5}}, {{2, 0.6}}, {}};
  const auto measure_with = [&](double power) {
    return [&, power](const Taken& taken) {
      double sum = 0;
      for (size_t i = 0; i < taken.size(); ++i)
        sum += taken[i] == kNoOffer ? 0 : std::pow(offers[i][taken[i]].error, power);
      return std::pow(sum, 1 / power);
    };
  };
  EXPECT_EQ(take_offers(offers, 1, measure_with(2)), (Taken{0, 1, 0, kNoOffer}));
  EXPECT_EQ(take_offers(offers, 1, measure_with(1)), (Taken{0, 0, 0, kNoOffer}));
  EXPECT_EQ(take_offers(offers, 0.01, measure_with(2)), Taken(4, kNoOffer));
  EXPECT_EQ(take_offers(offers, 1, [](const Taken&) { return kInfinity; }), Taken(4, kNoOffer));
}

TEST(QuantizeModel, WritesFloat32UnlessTheClockShowsAGain) {
  Builder builder;
  const Value x = builder.input("x", {DType::F32, {symbol("N"), 256}});
  const Value w = builder.constant(random_floats({256, 128}, 1));
  builder.output("y", builder.reduce(Reducer::Sum, {x.dim(0), 128}, {256},
                                     [&](const Indices& i, const Indices& k) {
                                       return x(i[0], k[0]) * w(k[0], i[1]);
                                     }));
  const Graph graph = builder.finish();
  const std::string source = testing::TempDir() + "quantize_source.twm";
  const std::string result = testing::TempDir() + "quantize_result.twm";
  write_blob_file(source, twm_parts(std::array{SavedGraph{&graph}}, {}, {}, ""));

  const ModelOptions options{.no_cache = true, .tuning_db = "off"};
  const std::vector<NamedTensor> rows = {{"x", random_floats({24, 256}, 2)}};
  // By this clock all builds take equally long.
  const Options quantizing{
      .file = result, .max_error = 0.05, .clock = [now = 0.0]() mutable { return now += 0.25; }};
  const Report report = quantize_model(source, options, quantizing,
                                       [&](const Model&) { return std::vector(1, rows); });
  EXPECT_NE(report.why_float32.find("not faster"), std::string::npos);
  EXPECT_EQ(report.choices.at(0).form, Form::Float32);
  const auto answer = [&](const std::string& path) {
    return std::vector{Model(path, options, full_toolchain()).run(rows)[0].tensor};
  };
  EXPECT_TRUE(tune::are_identical(answer(source), answer(result)));
  std::filesystem::remove(source);
  std::filesystem::remove(result);
}

}  // namespace
}  // namespace tw::quantize
