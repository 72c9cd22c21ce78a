// What becomes one kernel, and that it still gives the interpreter's results.

#include "backends/cpu/compile_cpu.h"
#include "base/trace.h"
#include "expr/sizes.h"
#include "graph/builder.h"
#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/reduction.h"
#include "ops/shape.h"
#include "ops/slicing.h"
#include "support/compare.h"
#include "support/random.h"

namespace tw::test {
namespace {

class Fusion : public testing::Test {
 protected:
  Value input(Shape shape) {
    shape.insert(shape.begin(), symbol("N"));
    return builder.input(cat('x', builder.graph().inputs().size()), {DType::F32, shape});
  }
  Value weights(const Dims& dims) { return builder.constant(random.tensor(DType::F32, dims, 0.3)); }
  static Value relu(Value x) {
    return x.builder().compute(x.shape(), [&](const Indices& i) { return max(x(i), 0); });
  }

  struct Outcome {
    int kernels = 0;  ///< Distinct ones.
    size_t uses = 0;
    double flops = 0;
  };

  Outcome run(Value output, int level, int64_t batch = 3) {
    if (builder.graph().outputs().empty()) builder.output("y", output);
    const Graph& graph = builder.graph();
    Sizes sizes;
    sizes.set(symbol("N"), batch);
    Tensors inputs;
    for (const ValueId value : graph.inputs())
      inputs.push_back(random.tensor(DType::F32, sizes(graph.type(value).shape)));
    const std::unique_ptr<Executable> executable =
        compile_for_cpu(graph, {.level = level, .threads = 2});
    Tensors outputs;
    Trace trace;
    executable->run(inputs, outputs);
    EXPECT_TRUE(same_results(interpret(graph, inputs), outputs));
    Outcome outcome{executable->kernel_count(), trace.groups.size()};
    for (const Trace::Call& call : trace.calls) outcome.flops += call.flops;
    return outcome;
  }

  Builder builder;
  Random random{0};
};

TEST_F(Fusion, MatMulBiasAndReluAreOneKernel) {
  const Value y = relu(ops::add(ops::matmul(input({40}), weights({40, 24})), weights({24})));
  EXPECT_EQ(run(y, 0).uses, 3);
  EXPECT_EQ(run(y, 1).uses, 1);
}

TEST_F(Fusion, ConvolutionBatchNormResidualAndReluAreOneKernel) {
  const Value sum = ops::convolution(input({9, 9, 5}), weights({3, 3, 5, 16}), ops::Window{});
  const Value variance = ops::unary(Op::Exp, weights({16}));
  const Value normal =
      ops::batch_norm(sum, 3, weights({16}), weights({16}), weights({16}), variance, 1e-3);
  EXPECT_EQ(run(relu(ops::add(normal, input({7, 7, 16}))), 1).uses, 1);
}

TEST_F(Fusion, ALayerNormIsOneKernel) {
  const Value y = ops::layer_norm(input({5, 100}), 2, weights({100}), weights({100}), 1e-5);
  EXPECT_GT(run(y, 1).uses, 1);
  EXPECT_EQ(run(y, 2).uses, 1);
}

TEST_F(Fusion, ASoftmaxIsOneKernel) {
  EXPECT_EQ(run(ops::softmax(input({4, 77}), {2}), 2).uses, 1);
}

TEST_F(Fusion, TheStepsOfARecurrenceShareTheirKernels) {
  constexpr int kSteps = 12;
  const Value sequence = input({kSteps, 64});
  const std::vector<Value> matrices = {weights({64, 64}), weights({64, 64}), weights({64, 64}),
                                       weights({64, 64})};
  Value state = input({64});
  for (int step = 0; step < kSteps; ++step) {
    const Value x = builder.compute(state.shape(),
                                    [&](const Indices& i) { return sequence(i[0], step, i[1]); });
    const auto gate = [&](int first) {
      return ops::add(ops::matmul(x, matrices[first]), ops::matmul(state, matrices[first + 1]));
    };
    const Value keep = gate(0);
    const Value candidate = gate(2);
    state = builder.compute(state.shape(),
                            [&](const Indices& i) { return tanh(keep(i)) * tanh(candidate(i)); });
  }
  for (const int64_t batch : {1, 5}) {
    const Outcome outcome = run(state, 3, batch);
    EXPECT_EQ(outcome.uses, 1 + 2 * kSteps);
    EXPECT_LE(outcome.kernels, 4);
  }
}

TEST_F(Fusion, ARepeatedPartOfAConcatenationIsMultipliedOnce) {
  const Value query = input({96});
  const Value items = input({20, 32});
  const Value repeated =
      builder.compute({symbol("N"), 20, 96}, [&](const Indices& i) { return query(i[0], i[2]); });
  const Value y = ops::matmul(ops::concat({items, repeated, relu(items)}, 2), weights({160, 48}));
  EXPECT_LT(run(y, 3).flops, 0.55 * run(y, 2).flops);
}

}  // namespace
}  // namespace tw::test
