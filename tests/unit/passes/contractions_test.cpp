// The passes that restructure products and convolutions: the shapes they give, and the results.

#include <algorithm>

#include "expr/sizes.h"
#include "graph/builder.h"
#include "graph/verify.h"
#include "ops/control_flow.h"
#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/slicing.h"
#include "passes/dead_code.h"
#include "passes/inline_views.h"
#include "passes/lay_out_tables.h"
#include "passes/merge_operators.h"
#include "passes/unroll_loops.h"
#include "passes/winograd.h"
#include "support/compare.h"
#include "support/random.h"
#include "support/random_graph.h"

namespace tw::test {
namespace {

using Strings = std::vector<std::string>;

Graph merged(const Graph& graph) { return merge_operators(graph, Layers::Sequential); }

Graph guarded(const Graph& graph) { return winograd(graph, WinogradForm::Guarded); }
Graph relaxed(const Graph& graph) { return winograd(graph, WinogradForm::Relaxed); }

class Contractions : public testing::Test {
 protected:
  Value input(Shape shape) {
    shape.insert(shape.begin(), symbol("N"));
    return builder.input(cat('x', builder.graph().inputs().size()), {DType::F32, shape});
  }
  Value weights(const Dims& dims) { return builder.constant(random.tensor(DType::F32, dims, 0.3)); }
  Value dense(Value x, int64_t units) {
    return ops::add(ops::matmul(x, weights({*x.dim(-1).as_int(), units})), weights({units}));
  }
  static Value squashed(Value x) { return ops::unary(Op::Tanh, x); }

  /// Applies the pass, checks the results, and returns the shapes of the reductions in order.
  Strings sums_after(Graph (*pass)(const Graph&), const std::vector<Value>& outputs,
                     double tolerance = 0) {
    for (const Value output : outputs) builder.output(cat('y', output.id()), output);
    const Graph graph = builder.finish();
    result = pass(inline_views(graph));
    verify(result);
    Sizes sizes;
    sizes.set(symbol("N"), 2);
    sizes.set(symbol("H"), 5);
    Tensors inputs;
    for (const ValueId value : graph.inputs())
      inputs.push_back(random.tensor(DType::F32, sizes(graph.type(value).shape)));
    EXPECT_TRUE(same_results(interpret(graph, inputs), interpret(result, inputs), tolerance))
        << brief_text(result);
    return shapes_where([](const Compute& compute) { return compute.reducer != Reducer::None; });
  }

  [[nodiscard]] Strings shapes_where(FunctionRef<bool(const Compute&)> wanted) const {
    Strings shapes;
    for (const Node& node : result.nodes()) {
      if (node.as<Compute>() != nullptr && wanted(*node.as<Compute>()))
        shapes.push_back(cat(result.type(node.outputs[0]).shape));
    }
    return shapes;
  }
  [[nodiscard]] Strings copies() const {
    return shapes_where([](const Compute& compute) { return compute.body.has_guard(); });
  }
  [[nodiscard]] Strings using_op(Op op) const {
    return shapes_where([op](const Compute& compute) { return compute.body.op() == op; });
  }

  Builder builder;
  Random random{0};
  Graph result;
};

TEST_F(Contractions, ByChannelReadTheirFilterAlongTheChannels) {
  const Value x = input({6, 8});
  const Value filter = weights({8, 3});
  const Value y =
      builder.reduce(Reducer::Sum, {x.dim(0), 4, 8}, {3}, [&](const Indices& i, const Indices& k) {
        return x(i[0], i[1] + k[0], i[2]) * filter(i[2], k[0]);
      });
  EXPECT_EQ(sums_after(lay_out_tables, {y}), Strings{"[N,4,8]"});
  const Node& sum = result.producer(result.outputs()[0].value);
  EXPECT_EQ(cat(result.type(sum.inputs[1]).shape), "[3,8]");
}

TEST_F(Contractions, ThatShareAnActivationBecomeOne) {
  const Value x = input({8});
  EXPECT_EQ(sums_after(merged, {dense(x, 16), dense(x, 5), dense(x, 16), dense(x, 1)}),
            (Strings{"[N,2,16]", "[N,6]"}));
}

TEST_F(Contractions, OfEveryRecurrentLayerAreHoistedWhateverTheOrder) {
  const std::vector<Value> steps = ops::unstack(input({4, 16}), 1, 4);
  std::vector<Value> states = {input({16}), input({16})};
  std::vector<Value> w;
  for (int i = 0; i < 8; ++i) w.push_back(weights({16, 16}));
  for (Value x : steps) {
    for (size_t layer = 0; layer < 2; ++layer) {
      const auto gate = [&](size_t first) {
        return squashed(
            ops::add(ops::matmul(x, w[first]), ops::matmul(states[layer], w[first + 1])));
      };
      x = states[layer] = ops::multiply(gate(layer * 4), gate(layer * 4 + 2));
    }
  }
  const Strings sums = sums_after(merged, {states[1]});
  EXPECT_EQ(std::ranges::count(sums, "[N,4,2,16]"), 2);
  EXPECT_EQ(std::ranges::count(sums, "[N,2,16]"), 8);
  EXPECT_EQ(sums.size(), 10);
  EXPECT_EQ(copies(), Strings{"[N,4,16]"});
}

TEST_F(Contractions, OfLayersThatOverlapAreHoistedOnlyInTheFirst) {
  const auto layer = [&](Value steps) {
    const Value projected = ops::matmul(steps, weights({8, 8}));
    const Value recurrent = weights({8, 8});
    return ops::repeat(builder, 4, {ops::take(projected, 0, 0)},
                       [&](Builder& inner, Value step, const std::vector<Value>& states) {
                         const Value own = ops::take(inner.capture(projected), 0,
                                                     ops::step_subscript(step, 4, false));
                         const Value next = squashed(
                             ops::add(own, ops::matmul(states[0], inner.capture(recurrent))));
                         return ops::Iteration{{next}, {next}};
                       })[1];
  };
  const auto unrolled = [](const Graph& graph) {
    const Graph steps = dead_code(inline_views(unroll_loops(graph, Layers::Overlap)));
    return merge_operators(steps, Layers::Overlap);
  };
  const Strings sums = sums_after(
      unrolled, {layer(layer(ops::stack({input({8}), input({8}), input({8}), input({8})}, 0)))});
  EXPECT_EQ(std::ranges::count(sums, "[1,N,8]"), 4);
  EXPECT_EQ(std::ranges::count(sums, "[N,8]"), 8);
}

TEST_F(Contractions, ThatDependOnEachOtherStayApart) {
  const Value w = weights({4, 4});
  Value x = input({4});
  for (int i = 0; i < 5; ++i) x = squashed(ops::matmul(x, w));
  EXPECT_EQ(sums_after(merged, {x}), Strings(5, "[N,4]"));
}

TEST_F(Contractions, InGroupsThatWaitForEachOtherMakeNoCycle) {
  const Value a = weights({4, 4});
  const Value b = weights({4, 4});
  std::vector<Value> outputs = ops::unstack(input({8, 4}), 1, 8);
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = ops::matmul(ops::matmul(outputs[i], i < 4 ? a : b), i < 4 ? b : a);
  }
  EXPECT_EQ(sums_after(merged, outputs), (Strings{"[N,4,4]", "[N,8,4]", "[N,4,4]"}));
}

TEST_F(Contractions, InTowersAreBatchedWithoutCopies) {
  const Value x = input({8});
  const Value task = input({1});
  std::vector<Value> logits;
  for (int tower = 0; tower < 6; ++tower) {
    const Value active = ops::map(task, [&](Expr id) { return lt(id, tower % 4 * 0.25); });
    logits.push_back(dense(squashed(dense(ops::where(active, dense(x, 16), weights({16})), 3)), 1));
  }
  EXPECT_EQ(sums_after(merged, {ops::concat(logits, 1)}),
            (Strings{"[N,6,16]", "[N,6,3]", "[N,6,1]"}));
  EXPECT_EQ(copies(), Strings{});
}

TEST_F(Contractions, OverSlicesAreBatched) {
  std::vector<Value> tokens = ops::unstack(input({3, 8}), 1, 3);
  for (Value& token : tokens) token = dense(squashed(dense(token, 5)), 8);
  EXPECT_EQ(sums_after(merged, {ops::stack(tokens, 1)}), (Strings{"[N,3,5]", "[N,3,8]"}));
  EXPECT_EQ(copies(), Strings{});
}

TEST_F(Contractions, AFunctionOfEveryPartFollowsTheConcatenation) {
  std::vector<Value> parts;
  for (const int width : {1, 2, 1}) {
    const Value x = input({width});
    parts.push_back(ops::multiply(x, squashed(x)));
  }
  sums_after(merged, {ops::concat(parts, 1)});
  EXPECT_EQ(using_op(Op::Mul), Strings{"[N,4]"});
  EXPECT_EQ(using_op(Op::Tanh), Strings{});
}

TEST_F(Contractions, WinogradTakesBiasAndActivationButNotAResidual) {
  const Value x = input({13, 14, 32});
  const Value y =
      ops::convolution(x, weights({3, 3, 32, 32}), {.padding = ops::Padding::SameUpper});
  const Value z = ops::subtract(squashed(ops::multiply(y, weights({32}))), x);
  EXPECT_EQ(sums_after(relaxed, {y, z}, 2e-5), Strings{"[N,4,4,6,6,32]"});
  EXPECT_EQ(using_op(Op::Tanh), Strings{"[N,4,4,4,4,32]"});
  EXPECT_EQ(using_op(Op::Sub), Strings{"[N,13,14,32]"});
}

TEST_F(Contractions, WinogradUsesSmallTilesOnSmallImagesAndAnyHeight) {
  const Value filter = weights({3, 3, 32, 33});
  const Value small = ops::convolution(input({7, 9, 32}), filter, {});
  const Value open =
      ops::convolution(input({symbol("H"), 12, 32}), filter, {.before = {2, 1}, .after = {0, 1}});
  EXPECT_EQ(sums_after(relaxed, {small, open}, 2e-5),
            (Strings{"[N,3,4,4,4,33]", "[N,(H+3)/4,3,6,6,33]"}));
}

TEST_F(Contractions, GuardedWinogradHasSmallTilesAndTheDirectSum) {
  const Value y = ops::convolution(input({13, 4, 32}), weights({3, 3, 32, 32}),
                                   {.padding = ops::Padding::SameUpper});
  const Value leaky = ops::map(y, [](Expr v) { return select(gt(v, 0), v, v * 0.1); });
  EXPECT_EQ(sums_after(guarded, {leaky}, 2e-6), (Strings{"[N,7,2,4,4,32]", "[N,7,2,2,2,32]"}));
}

TEST_F(Contractions, GuardedWinogradLeavesWhatAFloorOrComparisonReads) {
  const auto layer = [&](Value x) {
    return ops::convolution(x, weights({3, 3, 32, 32}), {.padding = ops::Padding::SameUpper});
  };
  const Value x = input({4, 4, 32});
  const Value floored = ops::unary(Op::Floor, ops::multiply(layer(x), weights({32})));
  const Value stepped = ops::map(layer(layer(x)), [](Expr v) { return select(gt(v, 99), v, 0); });
  EXPECT_EQ(sums_after(guarded, {floored, stepped}),
            (Strings{"[N,4,4,32]", "[N,2,2,4,4,32]", "[N,2,2,2,2,32]", "[N,4,4,32]"}));
}

TEST_F(Contractions, WinogradLeavesStridesDilationsAndNarrowLayers) {
  const Value x = input({9, 9, 32});
  const Value filter = weights({3, 3, 32, 32});
  const std::vector<Value> outputs = {ops::convolution(x, filter, {.strides = {2, 1}}),
                                      ops::convolution(x, filter, {.dilations = {1, 2}}),
                                      ops::convolution(x, weights({3, 3, 32, 4}), {})};
  EXPECT_EQ(sums_after(guarded, outputs), (Strings{"[N,4,7,32]", "[N,7,5,32]", "[N,7,7,4]"}));
}

}  // namespace
}  // namespace tw::test
