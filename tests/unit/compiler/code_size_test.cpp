// However large a model is, its kernels are not.

#include "graph/code_size.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/compile_cpu.h"
#include "expr/traverse.h"
#include "graph/builder.h"
#include "kernel/build_kernel.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/slicing.h"
#include "passes/pipeline.h"
#include "support/compare.h"
#include "support/random.h"

namespace tw::test {
namespace {

struct Largest {
  int stage = 0;  ///< In code.
  size_t buffers = 0;
};

/// Also checks the compiled graph's results.
Largest largest_kernel(const Graph& graph, const Tensors& inputs) {
  Tensors outputs;
  compile_for_cpu(graph, {.threads = 1})->run(inputs, outputs);
  EXPECT_TRUE(same_results(interpret(graph, inputs), outputs, 0));

  const FusionRules rules;
  const Graph optimized = optimize(graph, {.rules = rules}, [](std::string_view, const Graph&) {});
  std::vector<int> nodes(optimized.nodes().size());
  std::iota(nodes.begin(), nodes.end(), 0);
  std::erase_if(nodes, [&](int index) { return !optimized.nodes()[index].as<Compute>(); });
  Largest largest;
  for (const Group& group : form_groups(optimized, nodes, Fusion::Rows)) {
    const Kernel kernel = build_kernel(optimized, group, [](ValueId) { return true; }).kernel;
    largest.buffers = std::max(largest.buffers, kernel.buffers.size());
    for (const Stage& stage : kernel.stages) {
      for (const Expr expr : stage.exprs())
        largest.stage = std::max(largest.stage, code_size(expr, stage.output_axes - 1));
    }
  }
  return largest;
}

TEST(CodeSize, AChainOfGathersIsCut) {
  Builder builder;
  const Value next = builder.constant(ints({5}, {3, 0, 4, 2, 1}));
  Value at = builder.input("x", {DType::I64, {symbol("N")}});
  for (int level = 0; level < 40; ++level)
    at = ops::gather(next, at, 0, ops::NegativeIndices::Refuse);
  builder.output("y", at);
  EXPECT_LE(largest_kernel(builder.finish(), {ints({3}, {0, 1, 4})}).stage, kLargestBody);
}

TEST(CodeSize, AWideConcatenationIsSplit) {
  Random random(0);
  Builder builder;
  std::vector<Value> columns;
  Tensors inputs;
  for (int column = 0; column < 400; ++column) {
    const int64_t width = random.between(1, 2);
    const Value x = builder.input(cat('x', column), {DType::F32, {symbol("N"), width}});
    columns.push_back(ops::map(x, [&](Expr v) { return v * (column + 2); }));
    inputs.push_back(random.tensor(DType::F32, {3, width}));
  }
  builder.output("y", ops::concat(columns, 1));
  EXPECT_LT(largest_kernel(builder.finish(), inputs).buffers, 200);
}

}  // namespace
}  // namespace tw::test
