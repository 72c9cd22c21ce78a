#include "verify/locate.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "backends/cpu/compile_cpu.h"
#include "graph/builder.h"
#include "graph/rewriter.h"
#include "passes/rules.h"
#include "support/compare.h"

namespace tw::test {
namespace {

/// Gives one of the compiler's own rewrites a wrong result, for as long as it is alive.
class PlantedRewrite {
 public:
  PlantedRewrite(const std::string& name, Expr (*spoil)(Expr))
      : rule_(const_cast<Rule&>(*std::ranges::find(rules_for(DType::F32), name, &Rule::name))),
        right_(std::exchange(rule_.after, spoil(rule_.after))) {}
  ~PlantedRewrite() { rule_.after = right_; }

 private:
  Rule& rule_;
  Expr right_;
};

/// Twelve residual blocks over a symbolic batch. Only the block `cubing` has a power.
Graph residual_blocks(int cubing) {
  Builder builder;
  const Shape shape = {builder.fresh_symbol(), 2};
  Value x = builder.input("x", {DType::F32, shape});
  for (int block = 0; block < 12; ++block) {
    const auto name = [&](const char* op) { builder.set_origin(cat("block", block, '/', op), op); };
    name("MatMul");
    const Value weights = builder.constant(floats({2, 2}, {0.5, -0.25, 0.125, 0.03 * block}));
    const Value product = builder.reduce(
        Reducer::Sum, shape, {2},
        [&](const Indices& i, const Indices& k) { return x(i[0], k[0]) * weights(k[0], i[1]); });
    name("Tanh");
    Value y = builder.compute(shape, [&](const Indices& i) { return tanh(product(i)); });
    if (block == cubing) {
      name("Pow");
      y = builder.compute(shape, [&](const Indices& i) { return pow(y(i), 3); });
    }
    name("Add");
    x = builder.compute(shape, [&](const Indices& i) { return x(i) + y(i); });
  }
  builder.output("y", x);
  return builder.finish();
}

std::unique_ptr<Executable> compile_plainly(const Graph& graph) {
  return compile_for_cpu(graph, {});
}

std::optional<Divergence> locate_in(const Graph& graph, const Search& search) {
  const Tensors request = {floats({3, 2}, {1, -2, 0.5, 0.25, -1, 1.5})};
  Reference reference(graph, request);
  return locate_divergence(reference, search);
}

TEST(Locate, FindsNothingInARightCompiler) {
  EXPECT_FALSE(locate_in(residual_blocks(5), {compile_plainly}).has_value());
}

TEST(Locate, NamesTheNodeThePassAndTheRewriteThatWasPlanted) {
  const PlantedRewrite planted("pow-three", [](Expr cube) { return abs(cube); });
  for (const int block : {0, 7, 11}) {
    const Divergence found = locate_in(residual_blocks(block), {compile_plainly}).value();
    EXPECT_EQ(found.node, cat("block", block, "/Pow"));
    EXPECT_EQ(found.op, "Pow");
    EXPECT_EQ(found.stage, Divergence::Stage::Pass);
    EXPECT_EQ(found.pass, "apply_rules");
    EXPECT_EQ(found.rewrite, "pow-three");
  }
}

TEST(Locate, BlamesTheBackEndWhenEveryPassIsRight) {
  const auto miscompile = [](const Graph& graph) {
    Rewriter rewriter(graph);
    for (const Node& node : graph.nodes()) {
      const bool spoiled = !node.origins.empty() && node.origins[0]->name == "block4/Tanh";
      spoiled ? rewriter.set_body(node, rewriter.translate(body_over_values(node)) * 1.5)
              : rewriter.copy(node);
    }
    return compile_plainly(rewriter.finish());
  };
  const Divergence found = locate_in(residual_blocks(9), {miscompile}).value();
  EXPECT_EQ(found.node, "block4/Tanh");
  EXPECT_EQ(found.stage, Divergence::Stage::BackEnd);
  EXPECT_EQ(found.pass, "");
}

TEST(Compare, HoldsNumbersToTheToleranceAndSpecialValuesToThemselves) {
  const Tensor expected = floats({2, 3}, {1000, 0, NAN, INFINITY, 1, -INFINITY});
  const auto against = [&](const std::vector<double>& values, Tolerance tolerance = {}) {
    return compare_tensors(floats({2, 3}, values), expected, tolerance);
  };
  EXPECT_TRUE(against({1000.5, 5e-5, NAN, INFINITY, 1, -INFINITY}).agrees());
  EXPECT_EQ(against({1000.5, 5e-5, NAN, INFINITY, 1, -INFINITY}, {0, 0}).wrong, 2);
  EXPECT_EQ(against({1002, 2e-4, 0, 3e38, NAN, INFINITY}).wrong, 6);
  EXPECT_EQ(against({1000, 0, NAN, INFINITY, 2.5, -INFINITY}).difference,
            "1 of 6 wrong; [1,1] is 2.5, not 1");
}

TEST(Compare, WantsEqualIntegersAndShapes) {
  constexpr int64_t kLarge = int64_t{1} << 60;
  EXPECT_EQ(compare_tensors(ints({2}, {kLarge, 7}), ints({2}, {kLarge + 1, 7}), {}).wrong, 1);
  EXPECT_EQ(compare_tensors(ints({2}, {3, 7}), floats({2}, {3, 7.00001}), {}).wrong, 1);
  EXPECT_EQ(compare_tensors(ints({0}, {}), ints({0, 1}, {}), {}).difference,
            "is int64[0], not int64[0,1]");
}

}  // namespace
}  // namespace tw::test
