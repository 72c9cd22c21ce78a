// Work that leaves loops, and counted loops, against the reference interpreter.

#include <algorithm>

#include "backends/cpu/codegen/cpu_target.h"
#include "backends/cpu/compile_cpu.h"
#include "base/interrupt.h"
#include "graph/dependencies.h"
#include "graph/text_form.h"
#include "graph/verify.h"
#include "ops/control_flow.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/shape.h"
#include "ops/slicing.h"
#include "passes/pipeline.h"
#include "runtime/program.h"
#include "support/check_model.h"
#include "support/compare.h"
#include "support/random.h"

namespace tw::test {
namespace {

enum class Limit : uint8_t { Steps, Fixed, Input, State };

/// A recurrent layer over x[T,N,16], with a state of `width`.
struct Recurrence {
  Limit limit = Limit::Steps;
  DType counter = DType::I32;
  DType weights = DType::F32;
  int64_t width = 16;
  bool counts_down = false;
  bool reads_backwards = false;
  bool concatenates = false;
  bool has_context = false;  ///< An invariant GEMM, of rows that are gathered by the input `id`.
  bool stacks_state = true;
};

constexpr int64_t kLoopFeatures = 16;
constexpr int64_t kFixedSteps = 5;
constexpr int64_t kTableRows = 3;

Graph graph_of(const Recurrence& layer, Random& random) {
  Builder outer;
  const Expr steps = symbol("T");
  const Expr batch = symbol("N");
  const Value x = outer.input("x", {DType::F32, {steps, batch, kLoopFeatures}});
  const Value first = outer.input("h", {DType::F32, {batch, layer.width}});
  const Value table = outer.input("table", {DType::F32, {kTableRows, kLoopFeatures}});
  const Value wanted = outer.input("n", {layer.counter, {}});
  const Value id = outer.input("id", {DType::I64, {}});
  const auto integer = [&](Builder& builder, Expr size) {
    return ops::fill(builder, {}, cast(layer.counter, size));
  };
  const Value limit = layer.limit == Limit::Input
                          ? wanted
                          : integer(outer, layer.limit == Limit::Fixed ? kFixedSteps : steps);
  const auto goes_on = [&](Value t) {
    if (layer.counts_down) return ops::map(t, [](Expr next) { return le(0, next); });
    return ops::binary(Op::Lt, t, t.builder().capture(limit));
  };
  const auto dense = [&](Value rows) {
    const Dims dims = {*rows.dim(1).as_int(), layer.width};
    const Value weights = rows.builder().constant(random.tensor(layer.weights, dims, 0.1));
    return ops::matmul(rows, ops::cast(DType::F32, weights));
  };
  const Value start =
      layer.counts_down ? ops::map(limit, [](Expr end) { return end - 1; }) : integer(outer, 0);

  const auto body = [&](Builder& inner, const std::vector<Value>& carried) {
    const Value t = carried[0];
    const Value state = carried[1];
    const Value last = integer(inner, steps - 1);
    const Value time = layer.reads_backwards ? ops::binary(Op::Sub, last, t) : t;
    const Value slice =
        ops::step_slice(inner, x, 0, checked_index(time(), 0, steps, 0, "Read 'x'"));
    Value sum = layer.concatenates ? dense(ops::concat({slice, state}, 1))
                                   : ops::add(dense(slice), dense(state));
    if (layer.has_context) {
      const Expr row = checked_index(inner.capture(id)(), 0, kTableRows, 0, "Gather 'context'");
      sum = ops::add(sum, dense(inner.compute({1, kLoopFeatures}, [&](const Indices& i) {
                       return carried[2](row, i[1]);
                     })));
    }
    const Value next = ops::unary(Op::Tanh, sum);
    const Value later =
        ops::map(t, [&](Expr now) { return layer.counts_down ? now - 1 : now + 1; });
    Value again = goes_on(later);
    if (layer.limit == Limit::State) {
      const Value all = inner.capture(x);
      const Expr at = checked_index(t(), 0, steps, 0, "Read 'x'");
      again = ops::map(again, [&](Expr flag) { return flag & lt(all(at, 0, 0), 0.5); });
    }
    return ops::Iteration{{later, next, carried[2]}, {layer.stacks_state ? next : sum, t}, again};
  };
  for (const Value result : ops::loop_while(goes_on(start), {start, first, table}, body))
    outer.output(cat("y", outer.graph().outputs().size()), result);
  return outer.finish();
}

Tensors request_for(const Recurrence& layer, Random& random, int64_t steps, int64_t batch,
                    int64_t wanted, int64_t id = 1) {
  return {random.tensor(DType::F32, {steps, batch, kLoopFeatures}),
          random.tensor(DType::F32, {batch, layer.width}),
          random.tensor(DType::F32, {kTableRows, kLoopFeatures}),
          Tensor::of_ints(layer.counter, {}, std::vector{wanted}), ints({}, {id})};
}

Graph optimized(const Graph& graph) {
  const FusionRules rules;
  return optimize(graph, {3, false, rules, {.keeps_narrow = true}},
                  [](std::string_view, const Graph& result) { verify(result); });
}

/// For each loop, in order: the terms in the sums of its body, for one output of each.
void collect_terms(const Graph& graph, Dims& loops) {
  for (const Node& node : graph.nodes()) {
    if (const auto* loop = node.as<Loop>()) {
      int64_t& terms = loops.emplace_back();
      for (const Node& inner : loop->body->nodes()) {
        const auto* compute = inner.as<Compute>();
        if (compute != nullptr && compute->reducer == Reducer::Sum)
          terms += *compute->reduce_extents[0].as_int();
      }
    } else {
      for (const Graph* arm : subgraphs_of(node)) collect_terms(*arm, loops);
    }
  }
}

Dims terms_in_loops(const Recurrence& layer) {
  Random random(1);
  Dims loops;
  collect_terms(optimized(graph_of(layer, random)), loops);
  return loops;
}

std::string error_from(Executable& executable, const Tensors& request) {
  try {
    Tensors outputs;
    executable.run(request, outputs);
    return "";
  } catch (const UserError& error) {
    return error.cause();
  }
}

TEST(Loops, RandomRecurrencesGiveTheInterpretersResults) {
  for (const uint64_t seed : seeds(24)) {
    Random random(seed);
    const Recurrence layer = {random.pick({Limit::Steps, Limit::Fixed, Limit::Input, Limit::State}),
                              random.pick({DType::I32, DType::I64}),
                              random.pick({DType::F32, DType::F16}),
                              random.pick({5, 16, 160}),
                              random.one_in(3),
                              random.one_in(2),
                              random.one_in(2),
                              random.one_in(2),
                              random.one_in(2)};
    RandomModel model{graph_of(layer, random)};
    SCOPED_TRACE(cat("seed ", seed, ":\n", brief_text(model.graph)));
    for (const int64_t steps : {6, 0, 1, 2, 9, 5}) {
      model.requests.push_back(fenced(
          request_for(layer, random, layer.limit == Limit::Fixed ? steps + kFixedSteps : steps,
                      random.pick({1, 3, 20}), steps - random.pick({0, 0, 2})),
          true));
    }
    const CompileOptions options = {.level = random.pick({1, 3, 3, 3}),
                                    .threads = random.pick({1, 2, 3})};
    ASSERT_NO_FATAL_FAILURE(
        expect_interpreters_results(*compile_for_cpu(model.graph, options), model));
  }
}

TEST(Loops, OnlyTheStatesProductStaysInACountedLoop) {
  // The second loop is for requests that hoisting does not suit.
  const Dims expected = {24, 24 + kLoopFeatures};
  for (const Limit limit : {Limit::Steps, Limit::Fixed, Limit::Input}) {
    EXPECT_EQ(terms_in_loops({.limit = limit, .width = 24, .has_context = true}), expected);
    EXPECT_EQ(terms_in_loops(
                  {.limit = limit, .width = 24, .reads_backwards = true, .concatenates = true}),
              expected);
  }
  EXPECT_EQ(terms_in_loops({.width = 24, .counts_down = true}), expected);
  EXPECT_EQ(terms_in_loops({.limit = Limit::State, .width = 24, .has_context = true}),
            Dims{24 + kLoopFeatures});
}

TEST(Loops, FedWeightsAreTransposedOnce) {
  Builder outer;
  const Value weights = outer.input("w", {DType::F32, {32, 32}});
  const Value first = outer.input("h", {DType::F32, {symbol("N"), 32}});
  const auto body = [&](Builder& inner, Value /*step*/, const std::vector<Value>& carried) {
    return ops::Iteration{{ops::matmul(carried[0], inner.capture(weights), false, true)}};
  };
  outer.output("y", ops::repeat(outer, symbol("N") / 2, {first}, body)[0]);
  RandomModel model{outer.finish()};
  Random random(1);
  for (const int64_t rows : {1, 2, 6})
    model.requests.push_back(
        {random.tensor(DType::F32, {32, 32}), random.tensor(DType::F32, {rows, 32})});
  const auto executable = compile_for_cpu(model.graph, {});
  expect_interpreters_results(*executable, model);
  const auto& loop = std::get<CountedLoopStep>(executable->program()->main.steps.back().action);
  EXPECT_EQ(std::get<SegmentStep>(loop.body->steps.back().action).segment.uses.size(), 1);
}

TEST(Loops, NarrowWeightsStayNarrow) {
  Random random(1);
  const Recurrence layer = {.weights = DType::F16, .width = 512, .concatenates = true};
  const auto executable = compile_for_cpu(graph_of(layer, random), {});
  int64_t most = 0;
  for_each_segment(executable->program()->main, [&](const Segment& segment) {
    for (const SegmentTensor& tensor : segment.tensors)
      most = std::max(most, tensor.constant.bytes());
  });
  EXPECT_GE(most, 2 * layer.width * layer.width);
  EXPECT_LT(most, 3 * layer.width * layer.width);
}

TEST(Loops, ChecksFailOnlyInIterationsThatRunAndNameTheirNode) {
  Random random(1);
  const Recurrence layer = {.limit = Limit::Input, .has_context = true};
  const auto executable = compile_for_cpu(graph_of(layer, random), {.threads = 2});
  const auto error = [&](int64_t batch, int64_t wanted, int64_t id) {
    return error_from(*executable, request_for(layer, random, 6, batch, wanted, id));
  };
  for (const int64_t batch : {1, 20}) {
    EXPECT_EQ(error(batch, 0, 99), "");
    EXPECT_TRUE(error(batch, 1, 99).starts_with("Gather 'context': index 99"));
    EXPECT_TRUE(error(batch, 7, 0).starts_with("Read 'x': index 6"));
    EXPECT_EQ(error(batch, 6, 0), "");
  }
}

TEST(Loops, LaunchesDoNotGrowWithTheCount) {
  Random random(1);
  const Recurrence layer = {.width = 160};
  const auto executable = compile_for_cpu(graph_of(layer, random), {.threads = 2});
  Tensors outputs;
  for (const int64_t batch : {1, 64}) {
    EXPECT_EQ(executable->run(request_for(layer, random, 5, batch, 0), outputs).launches,
              executable->run(request_for(layer, random, 40, batch, 0), outputs).launches);
  }
}

TEST(Loops, ACountedLoopMayChangeItsCarriedSizes) {
  const RandomModel model = model_of(R"(
    $0: float32[N] = input 'x' defines N
    $1: int64[] = constant {0}
    $2: bool[] = constant {true}
    $3: int64[], $4: float32[M] = loop ($2, $1, $0) carries 2 {
      $0: int64[] = input 'step'
      $1: float32[K] = input 'state' defines K
      $2: int64[] = map $0[] + 1
      $3: bool[] = map $2[] < 7
      $4: float32[min(K+1, 5)] = map guard(i0 < K, $1[i0] * 2.0, float32($0[]))
      output 'again' = $3
      output 'step' = $2
      output 'state' = $4
    } defines M
    output 'y' = $4
    output 'steps' = $3)",
                                     {0, 2, 5, 9});
  expect_interpreters_results(*compile_for_cpu(model.graph, {}), model);
}

TEST(Loops, ACountedLoopCanBeInterrupted) {
  const Graph graph = parse_graph(R"(
    $0: int64[] = input 'n'
    $1: int64[] = constant {0}
    $2: bool[] = map $1[] < $0[]
    $3: float32[] = constant {0.0}
    $4: int64[], $5: float32[] = loop ($2, $1, $3, $0) carries 2 {
      $0: int64[] = input 'step'
      $1: float32[] = input 'sum'
      $2: int64[] = input 'n'
      $3: int64[] = map $0[] + 1
      $4: bool[] = map $3[] < $2[]
      $5: float32[] = map $1[] + 2.0
      output 'again' = $4
      output 'step' = $3
      output 'sum' = $5
    }
    output 'y' = $5)");
  const auto executable = compile_for_cpu(graph, {});
  Tensors outputs;
  {
    const InterruptScope scope([] { return true; });
    EXPECT_THROW(executable->run(Tensors{ints({}, {INT64_MAX})}, outputs), Interrupted);
  }
  executable->run(Tensors{ints({}, {3})}, outputs);
  EXPECT_EQ(values_of(outputs[0]), std::vector{6.0});
}

}  // namespace
}  // namespace tw::test
