#include "import/onnx/operators/trees.h"

#include <algorithm>

#include "import/onnx/operators/common.h"

namespace tw::onnx {
namespace {

enum Outcome : uint8_t { kBelow = 1, kEqual = 2, kAbove = 4, kMissing = 8 };

int64_t outcomes_of(Call& call, std::string_view mode) {
  static const std::map<std::string_view, int64_t> modes = {
      {"LEAF", 0},
      {"BRANCH_LT", kBelow},
      {"BRANCH_LEQ", kBelow | kEqual},
      {"BRANCH_EQ", kEqual},
      {"BRANCH_GT", kAbove},
      {"BRANCH_GTE", kAbove | kEqual},
      {"BRANCH_NEQ", kBelow | kAbove | kMissing}};
  const auto found = modes.find(mode);
  if (found == modes.end()) call.unsupported(cat("the mode ", quote(mode)));
  return found->second;
}

}  // namespace

Forest::Forest(Call& call, const std::string& prefix, int64_t targets)
    : call_(call), targets_(targets) {
  call.ignore({"nodes_hitrates", "nodes_hitrates_as_tensor"});
  read_nodes();
  read_leaves(prefix);
  measure_depth();
}

int64_t Forest::number_of(int64_t tree, int64_t node) const {
  const auto found = numbers_.find({tree, node});
  if (found == numbers_.end()) call_.reject(cat("tree ", tree, " has no node ", node));
  return found->second;
}

void Forest::read_nodes() {
  const Dims trees = call_.ints("nodes_treeids");
  const Dims ids = call_.ints("nodes_nodeids");
  const Dims if_false = call_.ints("nodes_falsenodeids");
  const Dims if_true = call_.ints("nodes_truenodeids");
  const std::vector<std::string_view> modes = call_.texts("nodes_modes");
  Dims missing = call_.ints("nodes_missing_value_tracks_true");
  features_ = call_.ints("nodes_featureids");
  thresholds_ = call_.reals("nodes_values");
  if (missing.empty()) missing.resize(trees.size());
  for (const size_t size : {ids.size(), if_false.size(), if_true.size(), modes.size(),
                            missing.size(), features_.size(), thresholds_.size()}) {
    if (size != trees.size() || size == 0)
      call_.reject("the lists of nodes are empty, or differ in length");
  }
  std::set<int64_t> rooted;
  for (int64_t node = 0; node < std::ssize(trees); ++node) {
    if (!numbers_.try_emplace({trees[node], ids[node]}, node).second)
      call_.reject(cat("tree ", trees[node], " has two nodes ", ids[node]));
    if (rooted.insert(trees[node]).second) roots_.push_back(node);
  }
  for (int64_t node = 0; node < std::ssize(trees); ++node) {
    const int64_t outcomes = outcomes_of(call_, modes[node]);
    outcomes_.push_back(outcomes | (outcomes != 0 && missing[node] != 0 ? kMissing : 0));
    for (const int64_t child : {if_false[node], if_true[node]})
      children_.push_back(outcomes == 0 ? node : number_of(trees[node], child));
    if (outcomes == 0) features_[node] = 0;
  }
}

void Forest::read_leaves(const std::string& prefix) {
  constexpr int64_t kMostWeights = int64_t{1} << 28;
  const Dims trees = call_.ints(prefix + "_treeids");
  const Dims nodes = call_.ints(prefix + "_nodeids");
  const Dims targets = call_.ints(prefix + "_ids");
  const std::vector<double> weights = call_.reals(prefix + "_weights");
  if (nodes.size() != trees.size() || targets.size() != trees.size() ||
      weights.size() != trees.size())
    call_.reject("the lists of leaves differ in length");
  if (targets_ < 1 || targets_ > kMostWeights / std::ssize(features_))
    call_.unsupported(cat(targets_, " scores for each of ", features_.size(), " nodes"));
  weights_.resize(features_.size() * targets_);
  for (size_t i = 0; i < trees.size(); ++i) {
    if (targets[i] < 0 || targets[i] >= targets_)
      call_.reject(cat("there is no ", prefix, ' ', targets[i]));
    weights_[number_of(trees[i], nodes[i]) * targets_ + targets[i]] += weights[i];
  }
}

void Forest::measure_depth() {
  constexpr int64_t kDeepest = 1024;
  for (std::set<int64_t> level(roots_.begin(), roots_.end());; ++depth_) {
    std::set<int64_t> next;
    for (const int64_t node : level) {
      if (outcomes_[node] != 0) next.insert({children_[2 * node], children_[2 * node + 1]});
    }
    if (next.empty()) return;
    if (depth_ == kDeepest)
      call_.unsupported(cat("a tree with a cycle, or more than ", kDeepest, " levels"));
    level = std::move(next);
  }
}

Value Forest::sum_of_leaves(Value given) const {
  Builder& builder = call_.builder();
  const Value x = given.dtype() == DType::F64 ? given : ops::cast(DType::F32, given);
  const int64_t count = std::ssize(features_);
  const int64_t lowest = std::ranges::min(features_);
  const int64_t highest = std::ranges::max(features_);
  if (lowest < 0 || highest >= INT32_MAX) call_.reject("a feature's number is out of range");
  builder.require(lt(highest, x.dim(1)), cat("the trees read feature ", highest));
  const auto table = [&](const Dims& numbers) {
    return builder.constant(Tensor::of_ints(DType::I32, {std::ssize(numbers)}, numbers));
  };
  const Value features = table(features_);
  const Value outcomes = table(outcomes_);
  const Value children = table(children_);
  const Value thresholds = builder.constant(Tensor::of_floats(x.dtype(), {count}, thresholds_));
  const Value weights =
      builder.constant(Tensor::of_floats(DType::F32, {count, targets_}, weights_));
  // The tables are checked already, so a request need not. Clamping says where an index can lie.
  const auto index = [](Value numbers, const Indices& at, Expr extent) {
    return clamp(cast(DType::Index, numbers(at)), 0, extent - 1);
  };

  Value nodes = ops::broadcast_to(table(roots_), {x.dim(0), tree_count()});
  for (int64_t level = 0; level < depth_; ++level) {
    nodes = builder.compute(nodes.shape(), [&](const Indices& i) {
      const Expr node = index(nodes, i, count);
      const Expr value = x(i[0], index(features, {node}, highest + 1));
      const Expr threshold = thresholds(node);
      const auto bit = [](Outcome outcome) { return int_constant(DType::I32, outcome); };
      const Expr outcome = select(lt(value, threshold), bit(kBelow),
                                  select(gt(value, threshold), bit(kAbove),
                                         select(eq(value, threshold), bit(kEqual), bit(kMissing))));
      return children(node * 2 + cast(DType::Index, ne(outcomes(node) & outcome, 0)));
    });
  }
  // In float64 the order of the sum does not show, so equal votes tie and the first label wins.
  const Value sums = builder.reduce(
      Reducer::Sum, {x.dim(0), targets_}, {tree_count()}, [&](const Indices& i, const Indices& k) {
        return cast(DType::F64, weights(index(nodes, {i[0], k[0]}, count), i[1]));
      });
  return ops::cast(DType::F32, sums);
}

}  // namespace tw::onnx
