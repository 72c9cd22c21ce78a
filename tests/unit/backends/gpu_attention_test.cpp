// Each algorithm of streamed attention on a GPU, against the reference interpreter.

#include <cmath>

#include "backends/gpu/codegen/gpu_target.h"
#include "backends/gpu/compile_gpu.h"
#include "backends/gpu/gpu_runtime.h"
#include "gpu_for_tests.h"
#include "ops/attention.h"
#include "runtime/compiled_model.h"
#include "support/compare.h"
#include "support/random.h"
#include "support/random_attention.h"

namespace tw::test {
namespace {

/// So many compute units make all attention of many rows heavy, or none.
constexpr int kAlwaysHeavy = 1;
constexpr int kNeverHeavy = 10'000;

class GpuAttention : public testing::Test {
 protected:
  static bool has_tensor_cores() {
    return gpu_target(open_device(gpu_for_tests(Warp::Narrow))->info()).has_tensor_cores;
  }

  std::unique_ptr<Executable> compile(const Graph& graph, Warp warp, int compute_units,
                                      const CompileOptions& options = {}) {
    const char* const device = gpu_for_tests(warp);
    GpuTarget target = gpu_target(open_device(device)->info());
    target.compute_units = compute_units;
    Program program = compile_for_device(graph, options, target, device);
    heavy_source_ = static_cast<const GpuRuntime&>(*program.code).code().entries.back().source;
    return load_program(std::move(program));
  }

  /// One head, whose keys after the query's own get `penalty`.
  static Graph causal(int64_t steps, int64_t width, double penalty) {
    Builder builder;
    const auto input = [&](const char* name) {
      return builder.input(name, {DType::F32, {1, 1, steps, width}});
    };
    const Value query = input("q");
    const Value key = input("k");
    const Value value = input("v");
    const Value bias = builder.compute({1, 1, steps, steps}, [&](const Indices& i) {
      return select(le(i[3], i[2]), constant(DType::F32, 0), penalty);
    });
    builder.output("y", ops::attend(query, key, value, {.bias = bias}).output);
    return builder.finish();
  }

  static Tensors causal_request(int64_t steps, int64_t width) {
    Random random(5);
    Tensors request;
    for (int i = 0; i < 3; ++i) request.push_back(random.tensor(DType::F32, {1, 1, steps, width}));
    return request;
  }

  std::string heavy_source_;  ///< Of the latest program's last entry point.
};

TEST_F(GpuAttention, RandomModelsStream) {
  for (const uint64_t seed : seeds(6)) {
    Random random(seed);
    const RandomAttention model(random);
    const auto executable = compile(model.graph, seed % 2 == 0 ? Warp::Narrow : Warp::Wide,
                                    seed % 4 < 2 ? kNeverHeavy : kAlwaysHeavy,
                                    {.tile_bytes = random.pick({0, 0, 4096})});
    Tensors outputs;
    for (const auto& [steps, past] : {std::pair(1, 0), {1, 300}, {0, 5}, {3, 0}, {37, 60}}) {
      SCOPED_TRACE(cat("seed ", seed, ", ", steps, " steps after ", past));
      const Tensors request = model.request(random, steps, past);
      executable->run(request, outputs);
      EXPECT_TRUE(same_results(interpret(model.graph, request), outputs, model.tolerance()));
    }
    const Tensors request = model.request(random, 300, 0);
    const int64_t linear = 3 * request[0].size() / model.depth * (model.columns + 4) * 4;
    EXPECT_LT(executable->run(request, outputs).arena_bytes, linear + (16 << 10));
  }
}

TEST_F(GpuAttention, RandomModelsRunOnTensorCores) {
  if (!has_tensor_cores()) GTEST_SKIP() << "the device has no tensor cores";
  // A tolerance is four times the rounding of one factor.
  constexpr std::array kPrecisions = {std::tuple(ProductPrecision::Tf32, "f32.tf32.tf32", 2e-3),
                                      std::tuple(ProductPrecision::F16, "f32.f16.f16", 2e-3),
                                      std::tuple(ProductPrecision::Bf16, "f32.bf16.bf16", 1.6e-2)};
  for (const uint64_t seed : seeds(6)) {
    Random random(seed);
    const RandomAttention model(random);
    const auto [precision, instruction, tolerance] = kPrecisions[seed % kPrecisions.size()];
    const auto executable =
        compile(model.graph, Warp::Narrow, kAlwaysHeavy, {.precision = precision});
    EXPECT_NE(heavy_source_.find(instruction), std::string::npos);
    Tensors outputs;
    for (const auto& [steps, past] : {std::pair(17, 0), {70, 75}}) {
      SCOPED_TRACE(cat("seed ", seed, ", ", steps, " steps after ", past));
      const Tensors request = model.request(random, steps, past);
      executable->run(request, outputs);
      EXPECT_TRUE(same_results(interpret(model.graph, request), outputs, tolerance));
    }
  }
}

TEST_F(GpuAttention, TheWidestHeadsFit) {
  const Graph graph = causal(40, 256, -INFINITY);
  const Tensors request = causal_request(40, 256);
  const Tensors expected = interpret(graph, request);
  for (const auto precision : {ProductPrecision::F32, ProductPrecision::Tf32}) {
    if (precision != ProductPrecision::F32 && !has_tensor_cores()) continue;
    Tensors outputs;
    compile(graph, Warp::Narrow, kAlwaysHeavy, {.precision = precision})->run(request, outputs);
    EXPECT_TRUE(same_results(expected, outputs, precision == ProductPrecision::F32 ? 1e-5 : 2e-3));
  }
}

// The last keys are masked for the first rows. In turn they hold nothing odd, a NaN, an infinite
// value, and a key that outweighs the penalty. None of those is at an end of its block.
TEST_F(GpuAttention, MaskedKeysStillCountIfTheyCanChangeAResult) {
  constexpr int64_t kSteps = 150;
  constexpr int64_t kWidth = 8;
  const Graph graph = causal(kSteps, kWidth, -1e4);
  for (const int compute_units : {kAlwaysHeavy, kNeverHeavy}) {
    const auto executable = compile(graph, Warp::Narrow, compute_units);
    EXPECT_NE(heavy_source_.find("if (counts == 0) continue;"), std::string::npos);
    for (const auto& [input, odd] : {std::pair(1, 0.F), {1, NAN}, {2, INFINITY}, {1, 1e6F}}) {
      SCOPED_TRACE(cat("input ", input, " holds ", odd));
      Tensors request = causal_request(kSteps, kWidth);
      request[input].as<float>()[141 * kWidth + 3] = odd;
      Tensors outputs;
      executable->run(request, outputs);
      EXPECT_TRUE(same_results(interpret(graph, request), outputs, 1e-3));
    }
  }
}

// The value is infinite only as a float16, so a row is finite only if its block was skipped.
TEST_F(GpuAttention, MaskedBlocksAreSkipped) {
  if (!has_tensor_cores()) GTEST_SKIP() << "the device has no tensor cores";
  constexpr int64_t kSteps = 150;
  constexpr int64_t kWidth = 8;
  for (const double penalty : {-1e4, double{-INFINITY}}) {
    Tensors request = causal_request(kSteps, kWidth);
    request[2].as<float>()[141 * kWidth] = 1e6;
    Tensors outputs;
    compile(causal(kSteps, kWidth, penalty), Warp::Narrow, kAlwaysHeavy,
            {.precision = ProductPrecision::F16})
        ->run(request, outputs);
    for (int64_t row = 0; row < kSteps; ++row)
      EXPECT_EQ(std::isfinite(outputs[0].as<float>()[row * kWidth]), row < 128) << "row " << row;
  }
}

}  // namespace
}  // namespace tw::test
