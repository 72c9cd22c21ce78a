#include "graph/builder.h"

#include "expr/index.h"
#include "graph/flops.h"
#include "graph/rows.h"
#include "graph/text_form.h"
#include "graph/verify.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/reduction.h"
#include "ops/scalar_math.h"
#include "ops/shape.h"
#include "ops/slicing.h"
#include "support/compare.h"
#include "support/control_flow.h"
#include "support/random.h"
#include "support/random_graph.h"

namespace tw::test {
namespace {

using enum DType;

TEST(Builder, FollowsShapeArithmetic) {
  Builder builder;
  const Expr n = symbol("N");
  const Value shape = ops::shape_of(builder.input("x", {F32, {n, 19, 64}}), I32);
  const Value rows = ops::reduce(Reducer::Product, ops::slice_axis(shape, 0, 0, 2), {0}, true);
  const Value halves = ops::map_division(shape, ops::scalar(builder, I32, 2), &ops::floor_div);
  EXPECT_EQ(builder.known_sizes(ops::concat({rows, halves}, 0)), (Shape{n * 19, n / 2, 9, 32}));
  EXPECT_FALSE(builder.known_tensor(shape).has_value());
  const Value width = ops::unary(Op::Sqrt, ops::cast(F32, ops::take(shape, 0, 2)));
  EXPECT_EQ(builder.static_tensor(width, "the scale").float_at(0), 8);
}

TEST(Builder, DoesNotTakeTruncationForRoundingDown) {
  Builder builder;
  const Value size = ops::size_of(builder.input("x", {F32, {symbol("N")}}), I64);
  const Value quotient = ops::map(size, [](Expr n) { return (n - 4) / 2 + 2; });
  EXPECT_FALSE(builder.known_sizes(quotient).has_value());
  builder.output("y", ops::fill(builder, builder.sizes(quotient), constant(F32, 1)));
  EXPECT_EQ(interpret(builder.finish(), {floats({1}, {0})})[0].dims(), Dims{1});
}

TEST(Builder, ReadsOnlyTheSizesThatDependOnData) {
  Builder builder;
  const Value fed = builder.input("fed", {I64, {1}});
  const Shape sizes = builder.sizes(ops::concat({fed, builder.constant(ints({1}, {-1}))}, 0), true);
  EXPECT_EQ(sizes[1], Expr(-1));
  builder.output("y", ops::from_size(builder, I64, sizes[0]));
  try {
    (void)builder.static_size(sizes[0], "the count");
    ADD_FAILURE() << "a size that depends on data was taken for static";
  } catch (const NeedsSpecialization& error) {
    EXPECT_EQ(error.inputs(), std::vector<std::string>{"fed"});
  }
  const Graph graph = builder.finish();
  for (const int64_t value : {-7, 0, 5})
    EXPECT_EQ(interpret(graph, {ints({1}, {value})})[0].int_at(0), value);
}

TEST(Builder, EvaluatesLongChainsWithoutRecursion) {
  Builder builder;
  Value count = builder.constant(ints({}, {0}));
  for (int i = 0; i < 50000; ++i)
    count = builder.compute({}, [&](const Indices&) { return count() + 1; });
  EXPECT_EQ(builder.static_tensor(count, "the count").int_at(0), 50000);
}

TEST(Builder, CapturesOnlyWhatItCannotRebuild) {
  Builder outer;
  const Value x = outer.input("x", {F32, {symbol("N")}});
  Builder middle(&outer);
  Builder inner(&middle);
  EXPECT_EQ(inner.known_sizes(inner.capture(ops::shape_of(x, I64))), Shape{symbol("N")});
  EXPECT_TRUE(inner.known_tensor(inner.capture(ops::scalar(outer, F32, 2))).has_value());
  EXPECT_EQ(inner.capture(x), inner.capture(x));
  EXPECT_EQ(middle.captured(), std::vector{x});
  EXPECT_EQ(inner.captured(), std::vector{middle.capture(x)});
}

TEST(Builder, RefusesImpossibleShapes) {
  Builder builder;
  const auto zero = [](const Indices&) { return constant(F32, 0); };
  EXPECT_THROW(builder.compute(Shape(kMaxRank + 1, 1), zero), UserError);
  EXPECT_THROW(builder.compute({1 << 30, symbol("N"), 1 << 30}, zero), UserError);
  EXPECT_THROW(builder.compute({-1}, zero), UserError);
  EXPECT_THROW(builder.same_size(2, 3, "they differ"), UserError);
}

TEST(TextForm, ReadsBackWhatItPrints) {
  for (const uint64_t seed : seeds(60)) {
    const RandomModel model = random_model(seed);
    const std::string text = print_graph(model.graph);
    const Graph parsed = parse_graph(text);
    ASSERT_EQ(print_graph(parsed), text) << "seed " << seed;
    ASSERT_TRUE(same_results(interpret(model.graph, model.requests[1]),
                             interpret(parsed, model.requests[1]), 0))
        << "seed " << seed;
  }
  for (const Example& example : control_flow_examples()) {
    const Graph reprinted = parse_graph(print_graph(parse_graph(example.text)));
    EXPECT_TRUE(same_results(example.outputs, interpret(reprinted, example.inputs), 0));
  }
}

TEST(TextForm, KeepsOddNamesAndNumbers) {
  const std::string text =
      "$0: float32['i0','batch size'] = input 'it\\'s\\x0a' defines 'i0', 'batch size' from 'Op' "
      "'a', 'Op' 'b'\n"
      "$1: float32[4] = constant {-0.0, nan, -inf, 1e-45}\n"
      "$2: int64[1] = constant {-9223372036854775808}\n"
      "output 'y' = $1\n";
  EXPECT_EQ(print_graph(parse_graph(text)), text);
}

TEST(TextForm, RefusesInvalidGraphs) {
  const std::string x = "$0: float32[N] = input 'x' defines N ";
  for (const std::string& text : {
           x + "$1: float32[M] = map $0[i0]",
           x + "$1: float32[N] = map $0[i0,i0]",
           x + "$1: float32[N] = map $0[i1]",
           x + "$1: float32[N] = map $2[i0]",
           x + "$1: int32[N] = map $0[i0]",
           x + "$1: float32[N] = map $0[i0] & $0[i0]",
           x + "$1: float32[N] = input 'y' defines N",
           x + "$1: float32[2] = constant {1}",
           x + "read_size ($0) defines S",
           x + "require N 'not a condition'",
           x + "$1: float32[N] = map " + std::string(10000, '('),
           x + "output 'unterminated",
       }) {
    EXPECT_THROW((void)parse_graph(text), UserError) << text;
  }
}

TEST(Verify, FindsAVariableWithTheWrongExtent) {
  Graph graph;
  graph.add_compute({4}, {cast(F32, var(0, 5))}, {});
  EXPECT_THROW(verify(graph), InternalError);
}

TEST(Flops, CountsLiveProducts) {
  Builder builder;
  const Value x = builder.input("x", {F32, {symbol("N"), 8}});
  const Value w = builder.input("w", {F32, {8, 3}});
  (void)ops::matmul(x, w);
  builder.output("y", ops::softmax(ops::matmul(x, w), {1}));
  EXPECT_EQ(contraction_flops(builder.finish()), symbol("N") * 48);
}

/// Whether rows stay apart in a function of a float32[N,6,4].
bool keeps_rows_apart(FunctionRef<Value(Value)> function) {
  Builder builder;
  builder.output("y", function(builder.input("x", {F32, {symbol("N"), 6, 4}})));
  return rows_stay_apart(builder.finish(), symbol("N"));
}

TEST(Rows, StayApartInABatchNormOverTokens) {
  EXPECT_TRUE(keeps_rows_apart([](Value x) {
    const Expr tokens = x.dim(0) * 6;
    const Value image = ops::reshape(x, {1, tokens, 4, 1});
    const ops::Moments moments = ops::moments(image, {0, 2, 3});
    const Value ones = ops::fill(x.builder(), {tokens}, constant(F32, 1));
    return ops::reshape(ops::batch_norm(image, 1, ones, ones, moments.mean, moments.variance, 1e-3),
                        x.shape());
  }));
}

TEST(Rows, StayApartInLookupsAndAttention) {
  EXPECT_TRUE(keeps_rows_apart([](Value x) {
    const Value table = x.builder().constant(floats({2}, {1, 2}));
    const Value y = ops::gather(table, ops::cast(I32, x), 0, ops::NegativeIndices::FromEnd);
    return ops::softmax(ops::matmul(ops::concat({x, y}, 1), y, false, true), {-1});
  }));
}

TEST(Rows, AreNotProvedApartWhereTheyMix) {
  EXPECT_FALSE(keeps_rows_apart([](Value x) { return ops::subtract(x, ops::mean(x, {0}, true)); }));
  EXPECT_FALSE(keeps_rows_apart(
      [](Value x) { return ops::reshape(ops::transpose(x, {1, 0, 2}), x.shape()); }));
  EXPECT_FALSE(keeps_rows_apart([](Value x) {
    const Value rows = ops::reshape(x, {x.dim(0), 24});
    return ops::matmul(ops::matmul(rows, rows, false, true), rows);
  }));
  EXPECT_FALSE(keeps_rows_apart([](Value x) { return ops::reverse(x, {0}); }));
  EXPECT_FALSE(
      keeps_rows_apart([](Value x) { return ops::cumulative(Reducer::Sum, x, 0, false, false); }));
  EXPECT_FALSE(keeps_rows_apart(
      [](Value x) { return ops::divide(x, ops::cast(F32, ops::size_of(x, I64))); }));
  EXPECT_FALSE(keeps_rows_apart([](Value x) {
    return x.builder().compute(x.shape(), [&](const Indices& i) { return x(i) + cast(F32, i[0]); });
  }));
}

}  // namespace
}  // namespace tw::test
