// What every back end must do, asked of it through the registry and the Backend interface alone.

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "backends/registry.h"
#include "backends/tile_interpreter.h"
#include "graph/text_form.h"
#include "support/check_model.h"
#include "support/compare.h"
#include "support/control_flow.h"
#include "support/random.h"

namespace tw::test {
namespace {

struct DeviceCase {
  const char* device;
  int random_graphs;  ///< Few where each size is a project to build.
};

class Conformance : public testing::TestWithParam<DeviceCase> {
 public:
  static void SetUpTestSuite() {
    static const TileInterpreterBackend kTileInterpreter;
    register_backend(kTileInterpreter);
  }

 protected:
  void SetUp() override {
    const char* const real = std::getenv("TILEWRIGHT_TEST_DEVICE");
    if (real != nullptr && std::string_view(real).starts_with("cuda")) return;
    for (const char* api : {"CUDA", "NVRTC", "CUBLASLT"})
      setenv(cat("TILEWRIGHT_", api, "_LIBRARY").c_str(), FAKE_GPU_LIBRARY, 1);
    setenv("FAKE_GPU_ARCH", "90", 1);
  }

  static ModelOptions options(int level = 3) {
    return {.device = GetParam().device, .compile = {.level = level}, .no_cache = true};
  }
  static std::unique_ptr<Executable> compile(const Graph& graph, int level = 3) {
    return backend_for(options()).compile(graph, options(level));
  }
};

constexpr const char* kDenseSoftmax = R"(
    $0: float32[N,19] = input 'x' defines N
    $1: float32[19,21] = input 'w'
    $2: float32[N,21] = sum[19] $0[i0, i2] * $1[i2, i1]
    $3: float32[N,21] = map exp(max($2[i0, i1], 0.0))
    $4: float32[N] = sum[21] $3[i0, i1]
    $5: float32[N,21] = map $3[i0, i1] / $4[i0]
    output 'y' = $5)";

TEST_P(Conformance, ListsItsDevice) {
  DeviceList list;
  backend_for(options()).list_devices(list);
  EXPECT_TRUE(std::ranges::any_of(list.usable, [](const DeviceList::Usable& usable) {
    return usable.device.starts_with(GetParam().device);
  }));
}

TEST_P(Conformance, RandomGraphsGiveTheInterpretersResults) {
  for (const uint64_t seed : seeds(GetParam().random_graphs)) {
    const RandomModel model = random_model(1000 + seed);
    SCOPED_TRACE(cat("seed ", seed, ":\n", brief_text(model.graph)));
    expect_interpreters_results(*compile(model.graph, 3 - static_cast<int>(seed % 4)), model);
  }
}

TEST_P(Conformance, OneCompilationServesEverySizeAndManyThreads) {
  const RandomModel model = model_of(kDenseSoftmax, {7, 0, 1});
  const std::unique_ptr<Executable> executable = compile(model.graph);
  const auto check = [&] { expect_interpreters_results(*executable, model); };
  const std::jthread other(check);
  check();
}

TEST_P(Conformance, LoopsAndBranchesRun) {
  for (const Example& example : control_flow_examples()) {
    SCOPED_TRACE(example.text);
    Tensors outputs;
    compile(parse_graph(example.text))->run(example.inputs, outputs);
    EXPECT_TRUE(same_results(example.outputs, outputs));
  }
}

TEST_P(Conformance, ABadIndexIsReportedAndLeavesTheModelUsable) {
  const std::unique_ptr<Executable> executable = compile(parse_graph(R"(
      $0: int64[N] = input 'ids' defines N
      $1: float32[3,2] = constant {1, 2, 3, 4, 5, 6}
      $2: float32[N,2] = map $1[checked_index('Gather', $0[i0], 0, 3, i0), i1]
      output 'y' = $2)"));
  Tensors outputs;
  try {
    executable->run(Tensors{ints({2}, {0, -7})}, outputs);
    ADD_FAILURE() << "the index passed";
  } catch (const UserError& error) {
    EXPECT_EQ(error.cause(), "Gather: index -7 at position 1 is outside the valid range [0, 3)");
  }
  executable->run(Tensors{ints({2}, {2, 0})}, outputs);
  EXPECT_TRUE(same_results({floats({2, 2}, {5, 6, 1, 2})}, outputs));
}

INSTANTIATE_TEST_SUITE_P(, Conformance,
                         testing::Values(DeviceCase{"cpu", 12}, DeviceCase{"reference", 2},
                                         DeviceCase{"cuda", 2}, DeviceCase{"mlu-sim", 1},
                                         DeviceCase{"ascend-sim", 1},
                                         DeviceCase{"tile-interpreter", 40}),
                         [](const auto& info) {
                           std::string name = info.param.device;
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

}  // namespace
}  // namespace tw::test
