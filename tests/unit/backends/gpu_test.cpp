// The GPU lowering, planner and runtime against the reference interpreter, through the CUDA and
// MUSA drivers on a fake GPU. TILEWRIGHT_TEST_DEVICE names a real device to use instead.

#include <cstdlib>
#include <thread>

#include "backends/gpu/codegen/gpu_target.h"
#include "backends/gpu/compile_gpu.h"
#include "backends/gpu/drivers/opencl_api.h"
#include "base/error.h"
#include "gpu_for_tests.h"
#include "graph/text_form.h"
#include "runtime/compiled_model.h"
#include "support/check_model.h"
#include "support/compare.h"
#include "support/control_flow.h"
#include "support/operations.h"
#include "support/random.h"
#include "support/random_graph.h"

#if __has_include(<CL/cl.h>)
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

// What the OpenCL driver declares for itself is what Khronos's headers declare.
#define SAME_NUMBER(ours, theirs, value) static_assert(tw::cl::ours == (theirs));
#define SAME_TYPE(name, ...) \
  static_assert(std::is_same_v<decltype(Api::name), decltype(&::cl##name)>);
namespace tw::cl {
TW_OPENCL_CONSTANTS(SAME_NUMBER)
TW_OPENCL_FUNCTIONS(SAME_TYPE)
}  // namespace tw::cl
#endif

namespace tw::test {
namespace {

std::unique_ptr<Executable> on_gpu(const Graph& graph, Warp warp,
                                   const CompileOptions& options = {}) {
  const char* const device = gpu_for_tests(warp);
  GpuTarget target = gpu_target(open_device(device)->info());
  // As few as the fake GPU has, so that small models reach every algorithm on a real device too.
  target.compute_units = 3;
  return load_program(compile_for_device(graph, options, target, device));
}

TEST(Gpu, RandomGraphsGiveTheInterpretersResults) {
  const char* dump = std::getenv("TILEWRIGHT_TEST_DUMP");
  for (const uint64_t seed : seeds(10)) {
    const RandomModel model = random_model(seed);
    SCOPED_TRACE(cat("seed ", seed, ":\n", brief_text(model.graph)));
    Random random(~seed);
    const CompileOptions options{.level = random.pick({0, 1, 2, 3, 3, 3}),
                                 .tile_bytes = random.pick({0, 4096}),
                                 .dump_directory = dump != nullptr ? dump : "",
                                 .persistent_blocks = !random.one_in(3)};
    expect_interpreters_results(
        *on_gpu(model.graph, seed % 2 == 0 ? Warp::Narrow : Warp::Wide, options), model);
  }
}

TEST(Gpu, OperationsMatchTheirDefinitions) {
  for (int type = 0; type <= static_cast<int>(DType::F64); ++type) {
    const auto dtype = static_cast<DType>(type);
    // Half floats reach the printer as float32 and integers.
    if (dtype == DType::F16 || dtype == DType::BF16) continue;
    SCOPED_TRACE(cat(dtype));
    check_operations(dtype,
                     [](const Graph& graph) { return on_gpu(graph, Warp::Narrow, {.level = 0}); });
  }
}

// The sizes reach: no work, the GEMV, the GEMM in small tiles, and the one in large tiles.
TEST(Gpu, EveryAlgorithmOfAGemmIsRight) {
  const RandomModel model = model_of(R"(
      $0: float32[N,12] = input 'x' defines N
      $1: float32[12,132] = input 'w'
      $2: float32[N,132] = sum[12] $0[i0, i2] * $1[i2, i1]
      $3: float32[N,132] = map $2[i0, i1] * $2[i0, i1]
      output 'y' = $3)",
                                     {0, 3, 45, 1930});
  for (const Warp warp : {Warp::Narrow, Warp::Wide})
    expect_interpreters_results(*on_gpu(model.graph, warp), model);
}

// Few results and many terms: a block uses split-K. Each factor is read in both directions, in
// vectors and singly, and no size is a multiple of a tile.
constexpr const char* kDeepGemms = R"(
    $0: float32[37,420] = input 'a'
    $1: float32[420,76] = input 'b'
    $2: float32[421,44] = input 'c'
    $3: float32[67,421] = input 'd'
    $4: float32[37,76] = sum[420] $0[i0, i2] * $1[i2, i1]
    $5: float32[44,67] = sum[421] $2[i2, i0] * $3[i1, i2]
    output 'y' = $4
    output 'z' = $5)";

TEST(Gpu, SplitKIsRight) {
  const RandomModel model = model_of(kDeepGemms, {1});
  for (const Warp warp : {Warp::Narrow, Warp::Wide})
    expect_interpreters_results(*on_gpu(model.graph, warp), model);
}

// A row of open length stays in the workspace, and a long sum is split among blocks.
TEST(Gpu, LongReductionsAreRight) {
  const RandomModel model = model_of(R"(
      $0: float32[3,N] = input 'x' defines N
      $1: float32[3,N] = map exp($0[i0, i1])
      $2: float32[3] = sum[N] $1[i0, i1]
      $3: float32[3,N] = map $1[i0, i1] / $2[i0]
      $4: float32[] = max[3,N] $0[i0, i1]
      output 'y' = $3
      output 'z' = $4)",
                                     {0, 5, 700, 6001});
  for (const Warp warp : {Warp::Narrow, Warp::Wide})
    expect_interpreters_results(*on_gpu(model.graph, warp), model);
}

TEST(Gpu, LoopsAndBranchesRun) {
  for (const Example& example : control_flow_examples()) {
    SCOPED_TRACE(example.text);
    Tensors outputs;
    on_gpu(parse_graph(example.text), Warp::Narrow)->run(example.inputs, outputs);
    EXPECT_TRUE(same_results(example.outputs, outputs));
  }
}

TEST(Gpu, ThreadsShareAModelThatFailedRequestsLeaveUsable) {
  const std::unique_ptr<Executable> executable = on_gpu(parse_graph(R"(
      $0: int64[N] = input 'ids' defines N
      $1: int64[N] = input 'divisors'
      $2: int64[3] = constant {10, 20, 30}
      $3: int64[N] = map $2[checked_index('Gather', $0[i0], 0, 3, i0)]
      $4: int64[N] = map $3[i0] / checked_divisor('Div', $1[i0], i0)
      output 'y' = $4)"),
                                                        Warp::Narrow);
  const auto failure = [&](const Tensors& inputs) -> std::string {
    try {
      Tensors outputs;
      executable->run(inputs, outputs);
    } catch (const UserError& error) {
      return error.cause();
    }
    return "no failure";
  };
  const Tensor ones = ints({2}, {1, 1});
  const auto make_requests = [&] {
    for (int round = 0; round < 5; ++round) {
      EXPECT_EQ(failure({ints({2}, {0, int64_t{1} << 32}), ones}),
                "Gather: index 4294967296 at position 1 is outside the valid range [0, 3)");
      EXPECT_EQ(failure({ones, ints({2}, {0, 1})}), "Div: integer division by zero at position 0");
      Tensors outputs;
      executable->run(Tensors{ints({2}, {2, 0}), ints({2}, {4, -3})}, outputs);
      EXPECT_TRUE(same_results({ints({2}, {7, -3})}, outputs));
    }
  };
  const std::jthread other(make_requests);
  make_requests();
}

TEST(Gpu, SubscriptsPast32BitsAreRefused) {
  const RandomModel model = model_of(R"(
      $0: float32[N] = input 'x' defines N
      $1: float32[] = sum[N,N] $0[i0] * $0[i1]
      output 'y' = $1)",
                                     {50000});
  Tensors outputs;
  EXPECT_THROW(on_gpu(model.graph, Warp::Narrow)->run(model.requests[0], outputs), UserError);
}

}  // namespace
}  // namespace tw::test
