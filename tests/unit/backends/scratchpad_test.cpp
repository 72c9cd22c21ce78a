// Source for scratchpad accelerators, on their simulators, against the reference interpreter.

#include "backends/scratchpad/compile_scratchpad.h"
#include "base/error.h"
#include "graph/text_form.h"
#include "runtime/compiled_model.h"
#include "support/check_model.h"
#include "support/compare.h"
#include "support/random.h"

namespace tw::test {
namespace {

/// The simulators' defaults come first. mtp_290 and dav-3510 differ from these only in their sizes.
constexpr std::array kChipTargets = {"bang:mtp_372", "ascend:dav-2201", "bang:mtp_270",
                                     "bang:mtp_592"};

std::unique_ptr<Executable> simulated(const Graph& graph, size_t target,
                                      const CompileOptions& options = {}) {
  return load_program(compile_for_scratchpad(graph, options, chip_of(kChipTargets[target]), true));
}

TEST(Scratchpad, RandomGraphsGiveTheInterpretersResults) {
  for (const uint64_t seed : seeds(4)) {
    RandomModel model = random_model(seed);
    SCOPED_TRACE(cat("seed ", seed, ":\n", brief_text(model.graph)));
    Random random(~seed);
    // Each size is a project of its own to build.
    model.requests = {model.requests[random.below(std::ssize(model.requests))]};
    const CompileOptions options{.level = random.pick({0, 1, 2, 3, 3, 3}),
                                 .tile_bytes = random.pick({0, 4096})};
    expect_interpreters_results(*simulated(model.graph, seed % kChipTargets.size(), options),
                                model);
  }
}

// No size is a whole number of tiles, and the second is enough for a cluster to share weights.
TEST(Scratchpad, GemmsHaveTailsOnEverySide) {
  const RandomModel model = model_of(R"(
      $0: float32[N,301] = input 'x' defines N
      $1: float32[301,133] = input 'w'
      $2: float32[N,133] = sum[301] $0[i0, i2] * $1[i2, i1]
      $3: float32[N,133] = map tanh($2[i0, i1]) * $1[0, i1]
      output 'y' = $3)",
                                     {0, 1130});
  for (const size_t target : {0, 1, 2})
    expect_interpreters_results(*simulated(model.graph, target), model);
}

// The short rows stay on the chip. The long ones do not fit, and the cores share each sum.
TEST(Scratchpad, RowsOfAnyLengthAreReduced) {
  const RandomModel model = model_of(R"(
      $0: float32[3,N] = input 'x' defines N
      $1: float32[3,N] = map exp($0[i0, i1])
      $2: float32[3] = sum[N] $1[i0, i1]
      $3: float32[3,N] = map $1[i0, i1] / $2[i0]
      $4: float32[] = min[3,N] $0[i0, i1]
      $5: float32[N,3] = map $0[i1, i0]
      output 'y' = $3
      output 'z' = $4
      output 'transposed' = $5)",
                                     {45, 200003});
  for (const size_t vendor : {0, 1})
    expect_interpreters_results(*simulated(model.graph, vendor), model);
}

// Each piece of the concatenation writes results that lie apart.
TEST(Scratchpad, AConcatenationIsReducedPieceByPiece) {
  const RandomModel model = model_of(R"(
      $0: float32[N,3,40] = input 'x' defines N
      $1: float32[N,5] = sum[40] guard(i1 < 3, $0[i0, i1, i2], exp($0[i0, i1 - 3, i2]))
      output 'y' = $1)",
                                     {7});
  expect_interpreters_results(*simulated(model.graph, 1), model);
}

TEST(Scratchpad, ABadIndexIsReportedAndLeavesTheModelUsable) {
  const Graph graph = parse_graph(R"(
      $0: int64[N] = input 'ids' defines N
      $1: float32[3,2] = constant {1, 2, 3, 4, 5, 6}
      $2: float32[N,2] = map $1[checked_index('Gather', $0[i0], 0, 3, i0), i1]
      output 'y' = $2)");
  for (const size_t vendor : {0, 1}) {
    const std::unique_ptr<Executable> executable = simulated(graph, vendor);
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
}

}  // namespace
}  // namespace tw::test
