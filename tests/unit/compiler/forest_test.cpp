// Forests against a plain descent of their trees.

#include "ops/forest.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "backends/cpu/compile_cpu.h"
#include "graph/rows.h"
#include "library/forest_runner.h"
#include "passes/expand_forests.h"
#include "support/check_model.h"
#include "support/compare.h"
#include "support/random.h"

namespace tw::test {
namespace {

using library::Aggregate;
using library::ForestNode;
using library::VectorSet;

constexpr int64_t kFeatures = 5;

/// Few enough that samples meet thresholds, and more than one key holds categories.
double feature_value(Random& random) {
  if (!random.one_in(8)) return static_cast<double>(random.between(-40, 40));
  return random.pick<double>({-0.0, 0.0, 0.1, 0.1F, 1e-44, -1e300, INFINITY, -INFINITY, NAN});
}

struct RandomForest {
  RandomForest(Random& random, int trees)
      : settings{random.pick({1, 1, 3}),
                 random.pick({Aggregate::Sum, Aggregate::Sum, Aggregate::Min, Aggregate::Max}),
                 random.pick({DType::F32, DType::F64})},
        has_one_vote(random.one_in(2)),
        shares_nodes(random.one_in(4)) {
    for (int tree = 0; tree < trees; ++tree) {
      const int splits = trees > 100 ? random.below(3) : random.pick({0, 3, 20, 60, 60, 700});
      forest.roots.push_back(grow(random, splits));
    }
  }

  int32_t grow(Random& random, int splits) {
    if (shares_nodes && !forest.nodes.empty() && random.one_in(12))
      return random.below(std::ssize(forest.nodes));
    if (splits == 0) {
      for (int votes = has_one_vote ? 1 : random.below(4); votes > 0; --votes)
        forest.add_number(random.real(-1, 1), random.below(settings.targets));
      return forest.add({});
    }
    const int left = random.below(splits);
    ForestNode node{.test = 1 + random.below(3),
                    .feature = random.below(kFeatures),
                    .if_false = grow(random, left),
                    .if_true = grow(random, splits - 1 - left)};
    const bool is_set = node.test == ForestNode::kMember;
    for (int links = is_set ? 1 + random.below(4) : 1; links > 0; --links) {
      for (int count = is_set ? random.below(12) : 1; count > 0; --count)
        forest.add_number(feature_value(random));
      node.missing_is_true = random.one_in(3) ? 1 : 0;
      node.if_false = forest.add(node);
    }
    return node.if_false;
  }

  [[nodiscard]] const ForestNode& leaf_of(int32_t root, const Tensor& samples, int64_t row) const {
    const ForestNode* node = &forest.nodes[root];
    while (node->test != ForestNode::kLeaf) {
      const double x = samples.float_at(row * kFeatures + node->feature);
      const std::span<const double> numbers = forest.numbers_of(*node);
      const bool holds = std::isnan(x)                       ? node->missing_is_true != 0
                         : node->test == ForestNode::kMember ? std::ranges::count(numbers, x) > 0
                         : node->test == ForestNode::kAtMost ? x <= numbers[0]
                                                             : x < numbers[0];
      node = &forest.nodes[holds ? node->if_true : node->if_false];
    }
    return *node;
  }

  [[nodiscard]] Tensor scores(const Tensor& samples) const {
    const int64_t rows = samples.dims()[0];
    std::vector<double> totals(rows * settings.targets, NAN);
    for (int64_t row = 0; row < rows; ++row) {
      for (const int32_t root : forest.roots) {
        const ForestNode& leaf = leaf_of(root, samples, row);
        for (int32_t vote = leaf.first; vote < leaf.first + leaf.count; ++vote) {
          double& total = totals[row * settings.targets + forest.targets[vote]];
          const double weight = forest.numbers[vote];
          total = std::isnan(total)                      ? weight
                  : settings.aggregate == Aggregate::Sum ? total + weight
                  : settings.aggregate == Aggregate::Min ? std::min(total, weight)
                                                         : std::max(total, weight);
        }
      }
    }
    std::ranges::replace_if(totals, [](double total) { return std::isnan(total); }, 0);
    return Tensor::of_floats(DType::F64, {rows, settings.targets}, totals);
  }

  [[nodiscard]] Tensor samples(Random& random, int64_t rows) const {
    std::vector<double> values(rows * kFeatures);
    for (double& value : values) value = feature_value(random);
    return Tensor::of_floats(settings.dtype, {rows, kFeatures}, values);
  }

  [[nodiscard]] Graph graph() const {
    Builder builder;
    const Value x = builder.input("x", {settings.dtype, {symbol("N"), kFeatures}});
    builder.output("y", ops::forest_scores(x, forest, settings.targets, settings.aggregate));
    return builder.finish();
  }

  library::ForestSettings settings;
  bool has_one_vote;
  bool shares_nodes;
  library::Forest forest;
};

/// The first library call of a graph, and its constant inputs.
std::pair<LibraryCall, Tensors> first_call(const Graph& graph) {
  const Node& node = *std::ranges::find_if(
      graph.nodes(), [](const Node& any) { return any.as<LibraryCall>() != nullptr; });
  Tensors tables;
  for (const ValueId input : std::span(node.inputs).first(library::kForestTables))
    tables.push_back(graph.producer(input).as<Constant>()->tensor.clone());
  return {*node.as<LibraryCall>(), tables};
}

TEST(Forests, ScansAndWalksGiveTheBitsOfAPlainDescent) {
  for (const uint64_t seed : seeds(24)) {
    Random random(seed);
    RandomForest model(random, 20);
    model.settings.aggregate = Aggregate::Sum;
    auto [call, inputs] = first_call(model.graph());
    inputs.emplace_back();
    for (const VectorSet vectors : {VectorSet::Portable, VectorSet::Avx2, VectorSet::Avx512}) {
      if (vectors > library::widest_vector_set()) continue;
      const library::ForestRunner runner(call, inputs, vectors);
      for (const int64_t rows : {0, 1, 3, 23, 44, 65}) {
        inputs.back() = fenced({model.samples(random, rows)}, true)[0];
        Tensors outputs(1);
        runner.run(call, inputs, outputs);
        EXPECT_TRUE(same_results({model.scores(inputs.back())}, outputs, 0))
            << "seed " << seed << ", " << rows << " rows";
      }
    }
  }
}

TEST(Forests, WorkersChangeNoBit) {
  setenv("TILEWRIGHT_CHECK_PLANS", "1", 1);
  for (const uint64_t seed : seeds(8)) {
    Random random(seed);
    const RandomForest model(random, random.pick({30, 1100}));
    const Graph graph = model.graph();
    EXPECT_TRUE(rows_stay_apart(graph, leading_symbol(graph)));
    const auto executable = compile_for_cpu(
        graph,
        {.threads = 3, .refinement = random.pick({Refinement::AtOnce, Refinement::WhenRepeated})});
    for (const int64_t rows : {1, 0, 150}) {
      const Tensors request = {model.samples(random, rows)};
      Tensors outputs;
      executable->run(request, outputs);
      EXPECT_TRUE(same_results({model.scores(request[0])}, outputs, 1e-13)) << "seed " << seed;
      EXPECT_TRUE(same_results(interpret(graph, request), outputs, 0)) << "seed " << seed;
    }
  }
}

TEST(Forests, ExpandIntoTensorExpressions) {
  for (const uint64_t seed : seeds(12)) {
    Random random(seed);
    const RandomForest model(random, 4);
    const Graph graph = expand_forests(model.graph());
    for (const Node& node : graph.nodes()) EXPECT_EQ(node.as<LibraryCall>(), nullptr);
    const Tensor samples = model.samples(random, 9);
    EXPECT_TRUE(same_results({model.scores(samples)}, interpret(graph, {samples}), 1e-13))
        << "seed " << seed;
  }
}

TEST(Forests, AChainOfEqualityTestsBecomesOneSet) {
  Random random(0);
  RandomForest model(random, 0);
  const int32_t member = model.forest.add({});
  int32_t rest = model.forest.add({});
  for (const double category : {7, 3, 5}) {
    model.forest.add_number(category);
    rest = model.forest.add({.test = ForestNode::kMember, .if_false = rest, .if_true = member});
  }
  model.forest.roots = {rest};
  const library::Forest read = read_forest(model.settings, first_call(model.graph()).second);
  EXPECT_EQ(read.nodes.size(), 3);
  EXPECT_EQ(read.numbers, (std::vector<double>{3, 5, 7}));
}

TEST(Forests, DamagedTablesAreRefusedOrHarmless) {
  int refused = 0;
  for (const uint64_t seed : seeds(4)) {
    Random random(seed);
    const RandomForest model(random, 3);
    auto [call, inputs] = first_call(model.graph());
    inputs.push_back(model.samples(random, 40));
    for (int attempt = 0; attempt < 100; ++attempt) {
      const std::span<int32_t> table = inputs[random.pick({0, 1, 1, 1, 3})].as<int32_t>();
      if (table.empty()) continue;
      int32_t& entry = table[random.below(std::ssize(table))];
      const int32_t before =
          std::exchange(entry, random.pick({-1, 0, 2, entry + 1, 999, INT32_MAX, INT32_MIN}));
      try {
        Tensors outputs(1);
        find_library_function("forest")(call, inputs, outputs);
        EXPECT_EQ(outputs[0].dims(), (Dims{40, model.settings.targets}));
      } catch (const UserError&) {
        ++refused;
      }
      entry = before;
    }
  }
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace tw::test
