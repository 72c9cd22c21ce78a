// GEMMs on tensor cores against the reference interpreter, and the fake GPU's model of them.

#include <bit>
#include <cmath>

#include "backends/gpu/compile_gpu.h"
#include "backends/gpu/gpu_runtime.h"
#include "gpu_for_tests.h"
#include "graph/text_form.h"
#include "runtime/compiled_model.h"
#include "support/check_model.h"
#include "support/compare.h"
#include "support/random.h"

namespace tw::test {
namespace {

constexpr std::array kRoundings = {ProductPrecision::Tf32, ProductPrecision::F16,
                                   ProductPrecision::Bf16};

enum class Floats : uint8_t {
  Quarters,  ///< Every precision holds them and sums them exactly, so results must be equal.
  Any,
};

Tensor operand(Random& random, DType dtype, const Dims& dims, Floats floats) {
  Tensor tensor = random.tensor(dtype, dims);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!is_float(dtype)) {
      tensor.set(i, convert(Scalar::of_int(random.below(256)), DType::I64, dtype));
    } else if (floats == Floats::Quarters) {
      tensor.set(i, Scalar::of_float(static_cast<double>(random.between(-4, 4)) / 4));
    }
  }
  return tensor;
}

/// As `model_of`, for inputs of any type, and with random weights for each `constant @N`.
RandomModel gemms_of(const std::string& text, std::initializer_list<int64_t> sizes,
                     Floats floats = Floats::Quarters) {
  Random random(18);
  RandomModel model{parse_graph(text, [&](int64_t, DType dtype, const Dims& dims) {
    return operand(random, dtype, dims, floats);
  })};
  for (const int64_t size : sizes) {
    Tensors& request = model.requests.emplace_back();
    for (const ValueId input : model.graph.inputs()) {
      Dims dims;
      for (const Expr axis : model.graph.type(input).shape)
        dims.push_back(axis.as_int().value_or(size));
      request.push_back(operand(random, model.graph.type(input).dtype, dims, floats));
    }
  }
  return model;
}

class TensorCores : public testing::Test {
 protected:
  void SetUp() override {
    target_ = gpu_target(open_device(device_)->info());
    if (!target_.has_tensor_cores) GTEST_SKIP() << target_.name << " has no tensor cores";
    // So few that small GEMMs reach every algorithm.
    target_.compute_units = 4;
  }

  std::unique_ptr<Executable> compile(const Graph& graph, const CompileOptions& options) {
    Program program = compile_for_device(graph, options, target_, device_);
    const auto& runtime = static_cast<const GpuRuntime&>(*program.code);
    code_ = runtime.code();
    weight_bytes_ = runtime.constants().bytes();
    return load_program(std::move(program));
  }

  void expect_exact(const RandomModel& model, const CompileOptions& options) {
    SCOPED_TRACE(kProductPrecisionNames[static_cast<int>(options.precision)]);
    expect_interpreters_results(*compile(model.graph, options), model, 0);
  }

  /// How often the latest program's sources hold `text`.
  [[nodiscard]] int count(std::string_view text) const {
    int found = 0;
    for (const GpuEntry& entry : code_.entries) {
      for (size_t at = 0; (at = entry.source.find(text, at)) != std::string::npos; ++at) ++found;
    }
    return found;
  }

  const char* device_ = gpu_for_tests(Warp::Narrow);
  GpuTarget target_;
  GpuCode code_;
  int64_t weight_bytes_ = 0;
};

// The sizes reach: no work, the GEMV, small tiles and large ones. The first GEMM has an epilogue
// that reads a tensor, and feeds the second. That has odd N and K.
TEST_F(TensorCores, RaggedGemmsAndTheirEpiloguesAreRight) {
  const RandomModel model = gemms_of(R"(
      $0: float32[N,200] = input 'x' defines N
      $1: float32[N,132] = input 'skip'
      $2: float32[200,132] = constant @0
      $3: float32[132] = constant @1
      $4: float32[131,67] = constant @2
      $5: float32[N,132] = sum[200] $0[i0,i2] * $2[i2,i1]
      $6: float32[N,132] = map min(max($5[i0,i1] + $3[i1] + $1[i0,i1], 0.0), 4.0)
      $7: float32[N,67] = sum[131] $6[i0,i2] * $4[i2,i1]
      output 'y' = $6
      output 'z' = $7)",
                                     {0, 3, 45, 131});
  for (const ProductPrecision precision : kRoundings) {
    expect_exact(model, {.precision = precision});
    EXPECT_EQ(count(": GEMM on tensor cores"), 2);
    ASSERT_EQ(code_.entries.size(), 3);
    EXPECT_EQ(code_.entries[1].threads, 128);
    EXPECT_GT(code_.entries[1].dynamic_shared_bytes, 48 << 10);
  }
}

// Both factors are computed. B lies along N and along K, M, N and K are open, and A is transposed.
TEST_F(TensorCores, BatchesOfComputedFactorsAreRight) {
  const RandomModel model = gemms_of(R"(
      $0: float32[2,S,40] = input 'q' defines S
      $1: float32[2,S,40] = input 'k'
      $2: float32[2,40,136] = input 'w'
      $3: float32[2,S,S] = sum[40] $0[i0,i1,i3] * $1[i0,i2,i3]
      $4: float32[2,S,136] = sum[40] $0[i0,i1,i3] * $2[i0,i3,i2]
      $5: float32[2,40,40] = sum[S] $0[i0,i3,i1] * $1[i0,i3,i2]
      output 'scores' = $3
      output 'y' = $4
      output 'z' = $5)",
                                     {0, 13, 101});
  expect_exact(model, {.precision = ProductPrecision::Tf32});
  expect_exact(model, {.level = 0, .precision = ProductPrecision::Bf16});
  // An open K may be split, which takes a further function.
  EXPECT_EQ(count(": GEMM on tensor cores"), 4);
  EXPECT_GT(count("LOAD_MATRICES(\".trans\""), 0);
}

// More columns of tiles than a band has rows, and a last band that is short.
TEST_F(TensorCores, EveryTileOfAWideGemmIsComputed) {
  target_.compute_units = 1000;
  expect_exact(gemms_of(R"(
      $0: float32[N,8] = input 'x' defines N
      $1: float32[8,580] = constant @0
      $2: float32[N,580] = sum[8] $0[i0,i2] * $1[i2,i1]
      output 'y' = $2)",
                        {600}),
               {.precision = ProductPrecision::F16});
  EXPECT_EQ(count("in_band / height"), 1);
}

constexpr const char* kDeepGemm = R"(
    $0: float32[N,1096] = input 'x' defines N
    $1: float32[1096,20] = constant @0
    $2: float32[20] = constant @1
    $3: float32[N,20] = sum[1096] $0[i0,i2] * $1[i2,i1]
    $4: float32[N,20] = map max($3[i0,i1] + $2[i1], 0.0)
    output 'y' = $4)";

// One tile has four splits, two have two each, and three are not split.
TEST_F(TensorCores, SplitKIsRight) {
  const RandomModel model = gemms_of(kDeepGemm, {9, 70, 130});
  for (const ProductPrecision precision : {ProductPrecision::Tf32, ProductPrecision::F16}) {
    expect_exact(model,
                 {.persistent_blocks = precision == ProductPrecision::F16, .precision = precision});
    EXPECT_EQ(count(": GEMM on tensor cores"), 2);
  }
}

// Images of 3 channels, which are filled up; of 16, which are read in place, with a stride and an
// open height; and of 1, whose windows are copied.
TEST_F(TensorCores, ConvolutionsAreRight) {
  const RandomModel model = gemms_of(R"(
      $0: float32[2,H,9,3] = input 'x' defines H
      $1: float32[2,H+2,11,3] = map guard(1 <= i1 & i1 < H+1 & 1 <= i2 & i2 < 10, $0[i0,i1-1,i2-1,i3], 0.0)
      $2: float32[3,3,3,16] = constant @0
      $3: float32[2,H,9,16] = sum[3,3,3] $1[i0,i1+i4,i2+i5,i6] * $2[i4,i5,i6,i3]
      $4: float32[2,H,9,16] = map min(max($3[i0,i1,i2,i3], 0.0), 4.0)
      $5: float32[2,H+2,11,16] = map guard(1 <= i1 & i1 < H+1 & 1 <= i2 & i2 < 10, $4[i0,i1-1,i2-1,i3], 0.0)
      $6: float32[3,3,16,52] = constant @1
      $7: float32[2,H,5,52] = sum[3,3,16] $5[i0,i1+i4,2*i2+i5,i6] * $6[i4,i5,i6,i3]
      $8: float32[H,9] = input 'grey'
      $9: float32[H,11] = map guard(1 <= i1 & i1 < 10, $8[i0,i1-1], 0.0)
      $10: float32[3,12] = constant @2
      $11: float32[H,9,12] = sum[3] $9[i0,i1+i3] * $10[i3,i2]
      output 'y' = $7
      output 'z' = $11)",
                                     {1, 4, 14});
  for (const ProductPrecision precision : {ProductPrecision::Tf32, ProductPrecision::F16}) {
    expect_exact(model, {.precision = precision});
    EXPECT_EQ(count(": GEMM on tensor cores"), 3);
    // Only the two inputs are copied: no image is padded or rounded by a kernel of its own.
    EXPECT_EQ(count(": map"), 2);
  }
}

TEST_F(TensorCores, IntegersAreExactAndNeedNoOption) {
  for (const char* activations : {"uint8", "int8"}) {
    const RandomModel model = gemms_of(cat("$0: ", activations, R"([N,2100] = input 'x' defines N
        $1: int8[2100,12] = constant @0
        $2: uint8[70,52] = constant @1
        $3: int32[N,2100] = map int32($0[i0,i1]) - 3
        $4: int32[2100,12] = map int32($1[i0,i1])
        $5: int32[70,52] = map int32($2[i0,i1]) - 100
        $6: int32[N,12] = sum[2100] $3[i0,i2] * $4[i2,i1]
        $7: int32[N,52] = sum[70] $3[i0,i2] * $5[i2,i1]
        output 'y' = $6
        output 'z' = $7)"),
                                       {2, 19, 130});
    expect_exact(model, {});
    for (const char* weights : {".s8.s32", ".u8.s32"})
      EXPECT_GT(count(cat(activations[0] == 'u' ? "u8" : "s8", weights)), 0);
  }
}

TEST_F(TensorCores, HalfWeightsStayNarrow) {
  const RandomModel model = gemms_of(R"(
      $0: float32[N,160] = input 'x' defines N
      $1: float16[160,128] = constant @0
      $2: float32[160,128] = map float32($1[i0,i1])
      $3: float32[N,128] = sum[160] $0[i0,i2] * $2[i2,i1]
      output 'y' = $3)",
                                     {2, 20});
  for (const ProductPrecision precision : {ProductPrecision::F32, ProductPrecision::F16}) {
    expect_exact(model, {.precision = precision});
    EXPECT_EQ(count("mma.sync") > 0, precision == ProductPrecision::F16);
    EXPECT_EQ(weight_bytes_, 160 * 128 * 2);
  }
}

TEST_F(TensorCores, TwoHalfTensorsNeedNoOptionAndNoCopy) {
  expect_exact(gemms_of(R"(
      $0: float16[N,64] = input 'a' defines N
      $1: float16[64,24] = input 'b'
      $2: float32[N,64] = map float32($0[i0,i1])
      $3: float32[64,24] = map float32($1[i0,i1])
      $4: float32[N,24] = sum[64] $2[i0,i2] * $3[i2,i1]
      $5: float16[N,24] = map float16($4[i0,i1])
      output 'y' = $5)",
                        {20}),
               {});
  EXPECT_GT(count("f32.f16.f16.f32"), 0);
  EXPECT_EQ(code_.kernels.size(), 1);
}

TEST_F(TensorCores, OnlyTheFactorsAreRoundedAndToTheTypeAskedFor) {
  const RandomModel model = gemms_of(R"(
      $0: float32[N,72] = input 'a' defines N
      $1: float32[72,40] = input 'b'
      $2: float32[N,40] = sum[72] $0[i0,i2] * $1[i2,i1]
      output 'y' = $2)",
                                     {33}, Floats::Any);
  for (const ProductPrecision precision : kRoundings) {
    const auto rounded = [&](Scalar value) {
      if (precision != ProductPrecision::Tf32)
        return convert(value, DType::F32,
                       precision == ProductPrecision::F16 ? DType::F16 : DType::BF16);
      const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value.as_float()));
      return Scalar::of_float(std::bit_cast<float>((bits + 0x1000) & ~0x1fffU));
    };
    Tensors factors;
    for (const Tensor& input : model.requests[0]) {
      Tensor& factor = factors.emplace_back(DType::F32, input.dims());
      for (int64_t i = 0; i < input.size(); ++i) factor.set(i, rounded(input.at(i)));
    }
    Tensors outputs;
    compile(model.graph, {.precision = precision})->run(model.requests[0], outputs);
    EXPECT_TRUE(same_results(interpret(model.graph, factors), outputs, 2e-6));
    EXPECT_FALSE(same_results(interpret(model.graph, model.requests[0]), outputs, 2e-5));
  }
}

TEST_F(TensorCores, RandomGraphsKeepTheirResults) {
  int multiplied = 0;
  for (const uint64_t seed : seeds(12)) {
    const RandomModel model = random_model(seed);
    SCOPED_TRACE(cat("seed ", seed, ":\n", brief_text(model.graph)));
    Random random(~seed);
    const auto executable = compile(
        model.graph, {.level = random.pick({0, 1, 3, 3}),
                      .precision = random.pick({ProductPrecision::Tf32, ProductPrecision::F16})});
    if (count("mma.sync") == 0) continue;
    ++multiplied;
    expect_interpreters_results(*executable, model, 1e-2);
  }
  EXPECT_GT(multiplied, 0);
}

TEST_F(TensorCores, TuningChangesNoBit) {
  const RandomModel model = gemms_of(R"(
      $0: float16[N,1064] = input 'a' defines N
      $1: float16[1064,72] = input 'b'
      $2: float32[N,72] = sum[1064] float32($0[i0,i2]) * float32($1[i2,i1])
      output 'y' = $2)",
                                     {20, 130}, Floats::Any);
  const CompileOptions options;
  const std::unique_ptr<Tunable> tunable = make_gpu_tunable(model.graph, options, device_);
  const auto results_with = [&](const Picks& picks) {
    const std::unique_ptr<Executable> built = tunable->build({{tunable->kernel_keys()[0], picks}});
    std::vector<Tensors> results(model.requests.size());
    for (size_t i = 0; i < results.size(); ++i) built->run(model.requests[i], results[i]);
    return results;
  };
  const std::vector<Tensors> untuned = results_with({});
  const std::vector<Choice> choices = tunable->consider(0, {}).value().choices;
  EXPECT_EQ(choices.size(), 9);
  EXPECT_FALSE(tunable->consider(0, {{"large_tile_rows", 256}, {"large_tile_columns", 256}}));
  for (const uint64_t seed : seeds(3)) {
    Random random(seed);
    Picks picks;
    do {
      for (const Choice& choice : choices)
        picks[choice.name] = choice.values[random.below(std::ssize(choice.values))];
    } while (!tunable->consider(0, picks));
    const std::vector<Tensors> tuned = results_with(picks);
    for (size_t i = 0; i < tuned.size(); ++i)
      EXPECT_TRUE(same_results(untuned[i], tuned[i], 0)) << "seed " << seed;
  }
}

/// Runs one warp, in which each lane starts a copy in a group of its own, and then does `rest`.
void copy_and_then(const char* rest) {
  const std::shared_ptr<Device> device = open_device(gpu_for_tests(Warp::Narrow));
  const std::string source = cat(R"(
      extern "C" void copy(const char*, char* memory, const long*, long) {
        const unsigned own = 16 * threadIdx.x;
        unsigned words[4];
        COPY_ASYNC(own, memory + own, true);
        COMMIT_COPIES;)",
                                 rest, '}');
  const auto kernel = device->load(compile_for_gpu("cuda:sm_90", source).code, "copy", 512);
  const std::unique_ptr<DeviceBuffer> memory = device->allocate(512);
  const std::unique_ptr<DeviceQueue> queue = device->make_queue();
  queue->launch({kernel.get(), 1, 32, {memory.get(), memory.get(), memory.get()}});
  queue->finish();
}

TEST(FakeGpuDeathTest, ACopyMustBeWaitedForBeforeItIsRead) {
  if (std::getenv("TILEWRIGHT_TEST_DEVICE") != nullptr) GTEST_SKIP() << "the device is real";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto read_after = [](const char* before, const char* after = "") {
    copy_and_then(cat(before, "LOAD_MATRICES(\"\", words, own);", after).c_str());
  };
  EXPECT_DEATH(read_after("__syncthreads();"), "read before its wait");
  EXPECT_DEATH(read_after("WAIT_FOR_COPIES(1); __syncthreads();"), "read before its wait");
  EXPECT_DEATH(read_after("WAIT_FOR_COPIES(0);"), "no barrier after its wait");
  EXPECT_DEATH(read_after("WAIT_FOR_COPIES(0); __syncthreads();", "COPY_ASYNC(own, memory, true);"),
               "overwrites what was read");
  read_after("COMMIT_COPIES; WAIT_FOR_COPIES(1); __syncthreads();");
}

}  // namespace
}  // namespace tw::test
