#include "import/onnx/operators/trees.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "import/onnx/operators/common.h"
#include "ops/forest.h"

namespace tw::onnx {
namespace {

using library::Forest;
using library::ForestNode;

// Both are in the order of TreeEnsemble's numbers.
enum class BranchMode : uint8_t { Leq, Lt, Gte, Gt, Eq, Neq, Member };
enum class TreeAggregate : uint8_t { Average, Sum, Min, Max };

constexpr auto kBranchNames = std::to_array<std::string_view>(
    {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"});

/// A branch as the attributes give it, with its children as positions in the forest.
struct TreeBranch {
  BranchMode mode = BranchMode::Leq;
  int64_t feature = 0;
  bool missing_tracks_true = false;
  int64_t if_false = 0;
  int64_t if_true = 0;
  std::span<const double> numbers;
};

void add_tree_branch(const Call& call, const TreeBranch& branch, Forest& forest) {
  using enum BranchMode;
  if (branch.feature < 0 || branch.feature >= INT32_MAX)
    call.reject(cat("there is no feature ", branch.feature));
  const BranchMode mode = branch.mode;
  ForestNode node{.test = mode == Leq || mode == Gt   ? ForestNode::kAtMost
                          : mode == Lt || mode == Gte ? ForestNode::kBelow
                                                      : ForestNode::kMember,
                  .feature = static_cast<int32_t>(branch.feature),
                  .missing_is_true = branch.missing_tracks_true || mode == Neq,
                  .if_false = static_cast<int32_t>(branch.if_false),
                  .if_true = static_cast<int32_t>(branch.if_true)};
  // Nothing is above NaN, as nothing is below it.
  if (mode == Neq || ((mode == Gt || mode == Gte) && !std::isnan(branch.numbers[0]))) {
    std::swap(node.if_false, node.if_true);
    node.missing_is_true ^= 1;
  }
  for (const double number : branch.numbers) forest.add_number(number);
  forest.add(node);
}

void expect_tree_lists(const Call& call, std::string_view what,
                       std::initializer_list<size_t> lengths) {
  constexpr size_t kLongestList = size_t{1} << 29;  // So that int32 numbers them all.
  if (std::ranges::min(lengths) != std::ranges::max(lengths))
    call.reject(cat("the lists of ", what, " differ in length"));
  if (*lengths.begin() > kLongestList) call.unsupported(cat(*lengths.begin(), ' ', what));
}

std::vector<double> tensor_as_reals(Call& call, std::string_view name) {
  const StoredTensor stored = call.tensor(name);
  const Tensor& tensor = stored.tensor;
  const bool is_real = is_float(tensor.dtype());
  if (stored.narrow != nullptr || (!is_real && tensor.dtype() != DType::U8))
    call.reject(cat(quote(name), " has the wrong element type"));
  std::vector<double> numbers(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i)
    numbers[i] = is_real ? tensor.float_at(i) : static_cast<double>(tensor.int_at(i));
  return numbers;
}

Dims missing_tracks_true(Call& call, size_t nodes) {
  const Dims flags = call.ints("nodes_missing_value_tracks_true");
  return flags.empty() ? Dims(nodes) : flags;
}

void expect_targets(const Call& call, int64_t count, std::string_view word, const Dims& targets) {
  if (count < 1 || count > INT32_MAX) call.reject(cat("it cannot have ", count, " scores"));
  for (const int64_t target : targets) {
    if (target < 0 || target >= count) call.reject(cat("there is no ", word, ' ', target));
  }
}

Value aggregated_scores(const Call& call, Value samples, const Forest& forest, int64_t targets,
                        TreeAggregate aggregate) {
  using library::Aggregate;
  if (forest.roots.empty()) call.reject("it has no trees");
  const Value scores = ops::forest_scores(samples, forest, targets,
                                          aggregate == TreeAggregate::Min   ? Aggregate::Min
                                          : aggregate == TreeAggregate::Max ? Aggregate::Max
                                                                            : Aggregate::Sum);
  if (aggregate != TreeAggregate::Average) return scores;
  return ops::map(scores, [&](Expr sum) { return sum / std::ssize(forest.roots); });
}

/// Finds a node's position in the lists from the numbers of its tree and of itself.
class TreeNodeIndex {
 public:
  TreeNodeIndex(const Call& call, const Dims& trees, const Dims& ids) : call_(call) {
    for (int32_t i = 0; i < std::ssize(trees); ++i) entries_.push_back({{trees[i], ids[i]}, i});
    std::ranges::sort(entries_);
    const auto twice = std::ranges::adjacent_find(entries_, {}, &Entry::first);
    if (twice != entries_.end())
      call.reject(cat("tree ", twice->first.first, " has two nodes ", twice->first.second));
  }

  [[nodiscard]] int32_t operator()(int64_t tree, int64_t id) const {
    const auto found = std::ranges::lower_bound(entries_, std::pair(tree, id), {}, &Entry::first);
    if (found == entries_.end() || found->first != std::pair(tree, id))
      call_.reject(cat("tree ", tree, " has no node ", id));
    return found->second;
  }

 private:
  using Entry = std::pair<std::pair<int64_t, int64_t>, int32_t>;
  const Call& call_;
  std::vector<Entry> entries_;
};

struct ListedVote {
  int32_t node = 0;
  int32_t target = 0;
  double weight = 0;
};

/// In the order of their nodes.
std::vector<ListedVote> listed_votes(Call& call, const std::string& prefix, int64_t target_count,
                                     const TreeNodeIndex& index) {
  const Dims trees = call.ints(prefix + "_treeids");
  const Dims nodes = call.ints(prefix + "_nodeids");
  const Dims targets = call.ints(prefix + "_ids");
  const std::vector<double> weights = reals_or_tensor(call, prefix + "_weights");
  expect_tree_lists(call, "leaves", {trees.size(), nodes.size(), targets.size(), weights.size()});
  expect_targets(call, target_count, prefix, targets);
  std::vector<ListedVote> votes;
  for (size_t i = 0; i < trees.size(); ++i)
    votes.push_back({index(trees[i], nodes[i]), static_cast<int32_t>(targets[i]), weights[i]});
  std::ranges::stable_sort(votes, {}, &ListedVote::node);
  return votes;
}

Forest listed_forest(Call& call, const std::string& prefix, int64_t targets) {
  call.ignore({"nodes_hitrates", "nodes_hitrates_as_tensor"});
  const Dims trees = call.ints("nodes_treeids");
  const Dims ids = call.ints("nodes_nodeids");
  const Dims if_false = call.ints("nodes_falsenodeids");
  const Dims if_true = call.ints("nodes_truenodeids");
  const Dims features = call.ints("nodes_featureids");
  const Dims missing = missing_tracks_true(call, trees.size());
  const std::vector<std::string_view> modes = call.texts("nodes_modes");
  const std::vector<double> values = reals_or_tensor(call, "nodes_values");
  expect_tree_lists(call, "nodes",
                    {trees.size(), ids.size(), if_false.size(), if_true.size(), features.size(),
                     missing.size(), modes.size(), values.size()});
  const TreeNodeIndex index(call, trees, ids);
  const std::vector<ListedVote> votes = listed_votes(call, prefix, targets, index);

  Forest forest;
  std::set<int64_t> rooted;
  for (int32_t i = 0; i < std::ssize(trees); ++i) {
    if (rooted.insert(trees[i]).second) forest.roots.push_back(i);
    if (modes[i] == "LEAF") {
      for (const ListedVote& vote : std::ranges::equal_range(votes, i, {}, &ListedVote::node))
        forest.add_number(vote.weight, vote.target);
      forest.add({});
      continue;
    }
    const auto mode = std::ranges::find(kBranchNames, modes[i]);
    if (mode == kBranchNames.end()) call.unsupported(cat("the mode ", quote(modes[i])));
    add_tree_branch(call,
                    {static_cast<BranchMode>(mode - kBranchNames.begin()), features[i],
                     missing[i] != 0, index(trees[i], if_false[i]), index(trees[i], if_true[i]),
                     std::span(values).subspan(i, 1)},
                    forest);
  }
  return forest;
}

/// The branches keep their positions, and the leaves follow them.
Forest ensemble_forest(Call& call, int64_t target_count) {
  call.ignore({"nodes_hitrates"});
  const Dims features = call.ints("nodes_featureids");
  const Dims if_false = call.ints("nodes_falsenodeids");
  const Dims if_true = call.ints("nodes_truenodeids");
  const Dims false_is_leaf = call.ints("nodes_falseleafs");
  const Dims true_is_leaf = call.ints("nodes_trueleafs");
  const Dims missing = missing_tracks_true(call, features.size());
  const std::vector<double> modes = tensor_as_reals(call, "nodes_modes");
  const std::vector<double> splits = tensor_as_reals(call, "nodes_splits");
  const Dims targets = call.ints("leaf_targetids");
  const std::vector<double> weights = tensor_as_reals(call, "leaf_weights");
  const std::vector<double> members = call.has("membership_values")
                                          ? tensor_as_reals(call, "membership_values")
                                          : std::vector<double>();
  expect_tree_lists(call, "nodes",
                    {features.size(), if_false.size(), if_true.size(), false_is_leaf.size(),
                     true_is_leaf.size(), missing.size(), modes.size(), splits.size()});
  expect_tree_lists(call, "leaves", {targets.size(), weights.size()});
  expect_tree_lists(call, "members", {members.size()});
  expect_targets(call, target_count, "target", targets);

  const auto position = [&](int64_t id, bool is_leaf) {
    if (id < 0 || id >= std::ssize(is_leaf ? targets : features))
      call.reject(cat("there is no ", is_leaf ? "leaf " : "node ", id));
    return static_cast<int32_t>(is_leaf ? std::ssize(features) + id : id);
  };
  Forest forest;
  auto next_set = members.begin();
  for (size_t i = 0; i < features.size(); ++i) {
    if (!(modes[i] >= 0 && modes[i] <= static_cast<int>(BranchMode::Member)))
      call.unsupported(cat("the mode ", modes[i]));
    TreeBranch branch{static_cast<BranchMode>(static_cast<int>(modes[i])),
                      features[i],
                      missing[i] != 0,
                      position(if_false[i], false_is_leaf[i] != 0),
                      position(if_true[i], true_is_leaf[i] != 0),
                      std::span(splits).subspan(i, 1)};
    if (branch.mode == BranchMode::Member) {
      if (next_set == members.end()) call.reject(cat("membership_values has no set for node ", i));
      const auto end =
          std::find_if(next_set, members.end(), [](double x) { return std::isnan(x); });
      branch.numbers = {next_set, end};
      next_set = end == members.end() ? end : end + 1;
    }
    add_tree_branch(call, branch, forest);
  }
  if (next_set != members.end()) call.reject("membership_values has more sets than nodes test");
  for (size_t i = 0; i < targets.size(); ++i) {
    forest.add_number(weights[i], static_cast<int32_t>(targets[i]));
    forest.add({});
  }
  for (const int64_t root : call.ints("tree_roots")) forest.roots.push_back(position(root, false));
  return forest;
}

}  // namespace

std::vector<double> reals_or_tensor(Call& call, const std::string& name) {
  const std::string as_tensor = name + "_as_tensor";
  const std::vector<double> list = call.reals(name);
  if (!call.has(as_tensor)) return list;
  if (!list.empty()) call.reject(cat("it has both ", name, " and ", as_tensor));
  return tensor_as_reals(call, as_tensor);
}

Value listed_tree_scores(Call& call, Value samples, const std::string& prefix, int64_t targets) {
  using enum TreeAggregate;
  const TreeAggregate aggregate = call.choice<TreeAggregate>(
      "aggregate_function", {{"SUM", Sum}, {"AVERAGE", Average}, {"MIN", Min}, {"MAX", Max}});
  const Value scores = ops::cast(
      DType::F32,
      aggregated_scores(call, samples, listed_forest(call, prefix, targets), targets, aggregate));
  const std::vector<double> base = reals_or_tensor(call, "base_values");
  if (base.empty()) return scores;
  return ops::add(scores,
                  call.builder().constant(Tensor::of_floats(DType::F32, {std::ssize(base)}, base)));
}

Value tree_ensemble_scores(Call& call, Value samples) {
  const int64_t targets = call.integer("n_targets");
  const int64_t aggregate = call.integer("aggregate_function", 1);
  if (aggregate < 0 || aggregate > static_cast<int>(TreeAggregate::Max))
    call.unsupported(cat("aggregate_function=", aggregate));
  return aggregated_scores(call, samples, ensemble_forest(call, targets), targets,
                           static_cast<TreeAggregate>(aggregate));
}

}  // namespace tw::onnx
