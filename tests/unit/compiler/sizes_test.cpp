// One compiled program on sequences of sizes, against the reference interpreter.

#include <cstdlib>

#include "backends/cpu/compile_cpu.h"
#include "graph/assumptions.h"
#include "graph/builder.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/shape.h"
#include "ops/slicing.h"
#include "support/compare.h"
#include "support/random.h"
#include "support/random_graph.h"

namespace tw::test {
namespace {

class ChangingSizes : public testing::Test {
 protected:
  static void SetUpTestSuite() { setenv("TILEWRIGHT_CHECK_PLANS", "1", 1); }
};

Tensors request_of(const Graph& graph, const Sizes& sizes, Random& random) {
  Tensors inputs;
  for (const ValueId input : graph.inputs())
    inputs.push_back(random.tensor(graph.type(input).dtype, sizes(graph.type(input).shape), 2));
  return inputs;
}

TEST_F(ChangingSizes, RangePlansGiveTheInterpretersResultsAndTheBitsOfExactPlans) {
  for (const uint64_t seed : seeds(30)) {
    const Graph graph = random_model(seed + 1000).graph;
    SCOPED_TRACE(cat("seed ", seed, ":\n", brief_text(graph)));
    Random random(seed);
    CompileOptions options{.threads = random.pick({1, 2, 3, 16}),
                           .tile_bytes = random.pick({0, 4096}),
                           .refinement = Refinement::Never};
    const std::unique_ptr<Executable> by_range = compile_for_cpu(graph, options);
    options.refinement = Refinement::AtOnce;
    const std::unique_ptr<Executable> exactly = compile_for_cpu(graph, options);

    Tensors outputs;
    Tensors exact_outputs;
    for (int request = 0; request < 8; ++request) {
      Sizes sizes;
      sizes.set(symbol("N"), random.pick<int64_t>({0, 1, 2, 3, random.between(4, 24)}));
      sizes.set(symbol("T"), random.pick<int64_t>({0, 1, random.between(2, 12)}));
      SCOPED_TRACE(cat("N = ", sizes(symbol("N")), ", T = ", sizes(symbol("T"))));
      const Tensors inputs = request_of(graph, sizes, random);
      ASSERT_NO_THROW(by_range->run(inputs, outputs));
      ASSERT_TRUE(same_results(interpret(graph, inputs), outputs));
      ASSERT_NO_THROW(exactly->run(inputs, exact_outputs));
      ASSERT_TRUE(same_results(exact_outputs, outputs, 0));
    }
  }
}

/// Layers over three inputs, whose rows meet in sums, products and concatenations.
Graph random_broadcasts(Random& random) {
  constexpr int64_t kWidth = 16;
  AssumptionLog log{{.equal_sizes = false}};
  Builder builder(&log);
  std::vector<Value> pool;
  for (const char* rows : {"A", "B", "C"})
    pool.push_back(builder.input(rows, {DType::F32, {symbol(rows), kWidth}}));
  const auto dense = [&](Value x) {
    const Dims dims = {*x.dim(1).as_int(), kWidth};
    return ops::unary(Op::Tanh,
                      ops::matmul(x, builder.constant(random.tensor(DType::F32, dims, 0.3))));
  };
  for (int64_t left = random.between(2, 7); left > 0; --left) {
    const Value a = pool[random.below(std::ssize(pool))];
    const Value b = pool[random.below(std::ssize(pool))];
    const Shape both = ops::broadcast_shapes(builder, a.shape(), b.shape());
    const Value stretched = ops::broadcast_to(a, both);
    switch (random.below(4)) {
      case 0: pool.push_back(ops::binary(random.pick({Op::Add, Op::Mul}), a, b)); break;
      case 1: pool.push_back(dense(stretched)); break;
      case 2: pool.push_back(dense(ops::tile(ops::add(a, b), {1, 2}))); break;
      default: pool.push_back(dense(ops::concat({stretched, ops::broadcast_to(b, both)}, 1)));
    }
  }
  builder.output("y", pool.back());
  builder.output("z", pool[random.below(std::ssize(pool))]);
  return builder.finish();
}

TEST_F(ChangingSizes, OneProgramBroadcastsAnyOfItsInputs) {
  for (const uint64_t seed : seeds(15)) {
    Random random(seed);
    const Graph graph = random_broadcasts(random);
    SCOPED_TRACE(cat("seed ", seed, ":\n", brief_text(graph)));
    const std::unique_ptr<Executable> executable =
        compile_for_cpu(graph, {.threads = random.pick({1, 3})});
    Tensors outputs;
    for (int request = 0; request < 10; ++request) {
      const int64_t rows = random.pick<int64_t>({0, 1, 2, random.between(3, 40)});
      Sizes sizes;
      for (const char* name : {"A", "B", "C"}) sizes.set(symbol(name), random.one_in(2) ? 1 : rows);
      const Tensors inputs = request_of(graph, sizes, random);
      ASSERT_NO_THROW(executable->run(inputs, outputs));
      ASSERT_TRUE(same_results(interpret(graph, inputs), outputs)) << "request " << request;
    }
  }
}

}  // namespace
}  // namespace tw::test
