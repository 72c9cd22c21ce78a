// Compiled code against the reference interpreter, on whole graphs.

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/codegen/cpu_target.h"
#include "backends/cpu/compile_cpu.h"
#include "base/error.h"
#include "graph/text_form.h"
#include "support/check_model.h"
#include "support/compare.h"
#include "support/control_flow.h"
#include "support/random.h"
#include "support/random_graph.h"

namespace tw::test {
namespace {

class Compiled : public testing::Test {
 protected:
  static void SetUpTestSuite() { setenv("TILEWRIGHT_CHECK_PLANS", "1", 1); }
};

/// This machine, or this machine scheduled as if its vectors were those of another.
Target random_target(Random& random) {
  Target target = cpu_target("");
  if (random.one_in(2)) return target;
  target.vector_bytes = random.pick({16, 32, 64});
  target.vector_registers = random.pick({16, 32});
  target.emulates_dots = true;
  return target;
}

void check_model(const RandomModel& model, const std::vector<Tensors>& expected,
                 const CompileOptions& options, const Target& target) {
  SCOPED_TRACE(cat("-O", options.level, " --threads ", options.threads, " --tile-bytes ",
                   options.tile_bytes, ", ", target.vector_registers, " vectors of ",
                   target.vector_bytes, " bytes"));
  std::unique_ptr<Executable> executable;
  ASSERT_NO_THROW(executable = compile_for_cpu(model.graph, options, target));
  Tensors outputs;
  // The first request comes again at the end, to a plan and to buffers that have been used.
  for (size_t i = 0; i <= expected.size(); ++i) {
    const size_t request = i % expected.size();
    ASSERT_NO_THROW(executable->run(fenced(model.requests[request], i < expected.size()), outputs))
        << "request " << request;
    ASSERT_TRUE(same_results(expected[request], outputs)) << "request " << request;
  }
}

TEST_F(Compiled, RandomGraphsGiveTheInterpretersResults) {
  // Where to write every stage of a seed that is being looked into.
  const char* dump = std::getenv("TILEWRIGHT_TEST_DUMP");
  for (const uint64_t seed : seeds(60)) {
    const RandomModel model = random_model(seed);
    SCOPED_TRACE(cat("seed ", seed, ":\n", brief_text(model.graph)));
    std::vector<Tensors> expected;
    for (const Tensors& request : model.requests)
      expected.push_back(interpret(model.graph, request));
    Random random(~seed);
    for (const int level : {static_cast<int>(seed % 3), 3}) {
      const CompileOptions options{.level = level,
                                   .threads = random.pick({1, 2, 3, 8, 16, 64}),
                                   .tile_bytes = random.pick({0, 4096}),
                                   .dump_directory = dump != nullptr ? cat(dump, "/O", level) : "",
                                   .refinement = Refinement::AtOnce};
      check_model(model, expected, options, random_target(random));
    }
  }
}

TEST_F(Compiled, LoopsAndBranchesRun) {
  for (const Example& example : control_flow_examples()) {
    for (const int level : {0, 3}) {
      SCOPED_TRACE(example.text);
      check_model({parse_graph(example.text), {example.inputs}}, {example.outputs},
                  {.level = level, .threads = 2}, cpu_target(""));
    }
  }
}

TEST_F(Compiled, AFailedRequestLeavesTheModelUsable) {
  const Graph graph = parse_graph(R"(
      $0: int64[N] = input 'ids' defines N
      $1: int64[N] = input 'divisors'
      require N < 4 'too many ids'
      $2: int64[3] = constant {10, 20, 30}
      $3: int64[N] = map $2[checked_index('Gather', $0[i0], 0, 3, i0)]
      $4: int64[N] = map $3[i0] / checked_divisor('Div', $1[i0], i0)
      output 'y' = $4)");
  const Tensor ones = ints({2}, {1, 1});
  const auto failure = [](Executable& executable, const Tensors& inputs) -> std::string {
    try {
      Tensors outputs;
      executable.run(inputs, outputs);
    } catch (const UserError& error) {
      return error.cause();
    }
    return "no failure";
  };
  for (const int level : {0, 3}) {
    const std::unique_ptr<Executable> executable =
        compile_for_cpu(graph, {.level = level, .threads = 2});
    EXPECT_EQ(failure(*executable, {ints({2}, {0, 3}), ones}),
              "Gather: index 3 at position 1 is outside the valid range [0, 3)");
    EXPECT_EQ(failure(*executable, {ones, ints({2}, {0, 1})}),
              "Div: integer division by zero at position 0");
    Tensors outputs;
    const Tensor four = ints({4}, {1, 1, 1, 1});
    EXPECT_THROW(executable->run(Tensors{four, four}, outputs), SizeError);
    EXPECT_THROW(executable->run(Tensors{ones, four}, outputs), SizeError);
    executable->run(Tensors{ints({2}, {2, 0}), ints({2}, {4, -3})}, outputs);
    EXPECT_TRUE(same_results({ints({2}, {7, -3})}, outputs));
  }
}

}  // namespace
}  // namespace tw::test
