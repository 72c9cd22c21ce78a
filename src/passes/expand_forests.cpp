#include "passes/expand_forests.h"

#include <algorithm>

#include "graph/rewriter.h"
#include "library/forest.h"

namespace tw {
namespace {

using library::Aggregate;
using library::ForestNode;

// Guesses.
constexpr int64_t kMostExpandedLevels = 1024;
constexpr int64_t kMostExpandedWeights = int64_t{1} << 28;

/// A forest whose splits each compare with one number, and whose leaves lead to themselves.
struct LevelTables {
  /// What a comparison can give.
  enum Outcome : uint8_t { kBelow = 1, kEqual = 2, kAbove = 4, kMissing = 8 };

  explicit LevelTables(const library::Forest& forest) {
    for (const ForestNode& node : forest.nodes) {
      const auto self = std::ssize(features);
      entries.push_back(node.test == ForestNode::kLeaf ? add(0, 0, 0, self, self)
                                                       : add_split(node, forest.numbers_of(node)));
    }
    for (const int32_t root : forest.roots) {
      roots.push_back(entries[root]);
      levels = std::max(levels, depths[entries[root]]);
    }
  }

  int64_t add(int64_t feature, double threshold, int64_t passing, int64_t if_false,
              int64_t if_true) {
    const auto self = std::ssize(features);
    features.push_back(feature);
    thresholds.push_back(threshold);
    outcomes.push_back(passing);
    children.insert(children.end(), {if_false, if_true});
    depths.push_back(if_false == self ? 0 : 1 + std::max(depths[if_false], depths[if_true]));
    return self;
  }

  /// A set becomes a chain of tests.
  int64_t add_split(const ForestNode& node, std::span<const double> numbers) {
    const int missing = node.missing_is_true != 0 ? kMissing : 0;
    const int passing = (node.test != ForestNode::kMember ? kBelow : 0) |
                        (node.test != ForestNode::kBelow ? kEqual : 0) | missing;
    int64_t rest = entries[node.if_false];
    for (const double number : numbers)
      rest = add(node.feature, number, passing, rest, entries[node.if_true]);
    return numbers.empty() ? add(node.feature, 0, missing, rest, entries[node.if_true]) : rest;
  }

  Dims entries;  ///< For each node of the forest, its position in the tables.
  Dims roots;
  int64_t levels = 0;
  Dims features;
  std::vector<double> thresholds;
  Dims outcomes;  ///< Those that take the second child, as bits.
  Dims children;  ///< Two a node.
  Dims depths;
};

/// [node, target], in float32 if that holds them.
Tensor leaf_weights(const library::Forest& forest, const LevelTables& tables,
                    const library::ForestSettings& settings) {
  std::vector<double> weights(tables.features.size() * settings.targets,
                              identity_of(settings.aggregate));
  for (size_t position = 0; position < forest.nodes.size(); ++position) {
    const ForestNode& node = forest.nodes[position];
    if (node.test != ForestNode::kLeaf) continue;
    for (int32_t vote = node.first; vote < node.first + node.count; ++vote) {
      double& weight = weights[tables.entries[position] * settings.targets + forest.targets[vote]];
      weight = with_vote(settings.aggregate, weight, forest.numbers[vote]);
    }
  }
  const bool is_narrow =
      std::ranges::all_of(weights, [](double w) { return static_cast<float>(w) == w; });
  return Tensor::of_floats(is_narrow ? DType::F32 : DType::F64,
                           {std::ssize(tables.features), settings.targets}, weights);
}

/// The tables are checked already, so a request need not. Clamping says where an index can lie.
Expr table_index(Expr number, Expr extent) {
  return clamp(cast(DType::Index, number), 0, extent - 1);
}

/// The leaf that each sample reaches in each tree.
ValueId add_levels(Graph& graph, ValueId samples, const LevelTables& tables,
                   const Origins& origins) {
  const auto table = [&](const Dims& numbers) {
    return graph.add_constant(Tensor::of_ints(DType::I32, {std::ssize(numbers)}, numbers), origins);
  };
  const auto read = [&](ValueId value, const Indices& at) { return graph.element(value, at); };
  const auto count = std::ssize(tables.features);
  const ValueId features = table(tables.features);
  const ValueId outcomes = table(tables.outcomes);
  const ValueId children = table(tables.children);
  const ValueId thresholds = graph.add_constant(
      Tensor::of_floats(graph.type(samples).dtype, {count}, tables.thresholds), origins);
  const int64_t width = std::ranges::max(tables.features) + 1;

  const Shape shape = {graph.type(samples).shape[0], std::ssize(tables.roots)};
  const Indices at = vars_over(shape);
  ValueId nodes = graph.add_compute(shape, {read(table(tables.roots), {at[1]})}, origins);
  for (int64_t level = 0; level < tables.levels; ++level) {
    using enum LevelTables::Outcome;
    const Expr node = table_index(read(nodes, at), count);
    const Expr value = read(samples, {at[0], table_index(read(features, {node}), width)});
    const Expr threshold = read(thresholds, {node});
    const auto bit = [](int outcome) { return int_constant(DType::I32, outcome); };
    const Expr outcome = select(lt(value, threshold), bit(kBelow),
                                select(gt(value, threshold), bit(kAbove),
                                       select(eq(value, threshold), bit(kEqual), bit(kMissing))));
    const Expr side = cast(DType::Index, ne(read(outcomes, {node}) & outcome, 0));
    nodes = graph.add_compute(shape, {read(children, {node * 2 + side})}, origins);
  }
  return nodes;
}

bool expand_forest(const Graph& graph, const Node& node, Rewriter& rewriter) {
  std::vector<Tensor> constants;
  for (const ValueId input : std::span(node.inputs).first(library::kForestTables)) {
    const auto* constant = graph.producer(input).as<Constant>();
    if (constant == nullptr) return false;
    constants.push_back(constant->tensor);
  }
  const library::ForestSettings settings = library::read_forest_settings(*node.as<LibraryCall>());
  const library::Forest forest = library::read_forest(settings, constants);
  const LevelTables tables(forest);
  const auto count = std::ssize(tables.features);
  if (tables.levels > kMostExpandedLevels || count * settings.targets > kMostExpandedWeights)
    return false;

  Graph& target = rewriter.target();
  const ValueId leaves = add_levels(target, rewriter[node.inputs.back()], tables, node.origins);
  const ValueId weights = target.add_constant(leaf_weights(forest, tables, settings), node.origins);
  const Shape& shape = graph.type(node.outputs[0]).shape;
  const Indices at = vars_over({shape[0], shape[1], std::ssize(tables.roots)});
  const Expr leaf = table_index(target.element(leaves, Indices{at[0], at[2]}), count);
  const Reducer reducer = settings.aggregate == Aggregate::Sum   ? Reducer::Sum
                          : settings.aggregate == Aggregate::Min ? Reducer::Min
                                                                 : Reducer::Max;
  const Compute votes{cast(DType::F64, target.element(weights, Indices{leaf, at[1]})),
                      reducer,
                      {std::ssize(tables.roots)}};
  rewriter.replace(node.outputs[0], target.add_compute(shape, votes, node.origins));
  return true;
}

}  // namespace

Graph expand_forests(const Graph& graph) {
  Rewriter rewriter(graph, expand_forests);
  return rewriter.run([&](const Node& node) {
    const auto* call = node.as<LibraryCall>();
    return call != nullptr && call->function == "forest" && expand_forest(graph, node, rewriter);
  });
}

}  // namespace tw
