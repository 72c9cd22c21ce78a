#include "ops/forest.h"

#include <algorithm>
#include <cmath>

#include "ops/elementwise.h"

namespace tw::ops {
namespace {

using library::Aggregate;
using library::Forest;
using library::ForestNode;

// A large forest is several calls, so that workers can share even one sample, and so that a call's
// nodes stay in a core's cache. Both are guesses.
constexpr int64_t kTreesInCall = 512;
constexpr int64_t kMostForestCalls = 16;

/// The float32 with which every float32 compares as it does with `threshold`.
double threshold_in_float32(double threshold, int32_t test) {
  const auto nearest = static_cast<float>(threshold);
  if (test == ForestNode::kAtMost)
    return nearest > threshold ? std::nextafter(nearest, -INFINITY) : nearest;
  return nearest < threshold ? std::nextafter(nearest, INFINITY) : nearest;
}

/// Copies trees with their children first, and with each chain of equality tests as one set.
class TreeCopier {
 public:
  TreeCopier(const Builder& builder, const Forest& source, DType dtype)
      : builder_(builder),
        source_(source),
        dtype_(dtype),
        parents_(source.nodes.size()),
        copies_(source.nodes.size(), kUnseen) {
    for (const int32_t root : source.roots) ++parents_[root];
    for (const ForestNode& node : source.nodes) {
      if (node.test == ForestNode::kLeaf) continue;
      ++parents_[node.if_false];
      ++parents_[node.if_true];
    }
  }

  Forest copy(std::span<const int32_t> roots) {
    Forest forest;
    std::vector<int32_t> copied;
    for (const int32_t root : roots) {
      for (std::vector<int32_t> path = {root}; copies_[root] < 0;) {
        const int32_t position = path.back();
        copies_[position] = kOnPath;
        if (const std::optional<int32_t> child = uncopied_child(position)) {
          path.push_back(*child);
          continue;
        }
        copies_[position] = add_copy(source_.nodes[position], forest);
        copied.push_back(position);
        path.pop_back();
      }
      forest.roots.push_back(copies_[root]);
    }
    for (const int32_t position : copied) copies_[position] = kUnseen;
    return forest;
  }

 private:
  static constexpr int32_t kUnseen = -1;
  static constexpr int32_t kOnPath = -2;

  /// The next test of `x == a || x == b || ...`, which is how LightGBM's sets are exported.
  [[nodiscard]] const ForestNode* next_in_chain(const ForestNode& node) const {
    const ForestNode& next = source_.nodes[node.if_false];
    const bool goes_on = node.test == ForestNode::kMember && next.test == ForestNode::kMember &&
                         next.feature == node.feature && next.if_true == node.if_true &&
                         parents_[node.if_false] == 1;
    return goes_on ? &next : nullptr;
  }

  [[nodiscard]] std::optional<int32_t> uncopied_child(int32_t position) const {
    const ForestNode* last = &source_.nodes[position];
    if (last->test == ForestNode::kLeaf) return std::nullopt;
    while (const ForestNode* next = next_in_chain(*last)) last = next;
    for (const int32_t child : {last->if_false, last->if_true}) {
      if (copies_[child] == kOnPath) {
        builder_.fail(cat("a tree has a cycle through entry ", child, " of the lists of nodes"),
                      "the model is damaged; export it again");
      }
      if (copies_[child] == kUnseen) return child;
    }
    return std::nullopt;
  }

  int32_t add_copy(const ForestNode& node, Forest& forest) const {
    if (node.test == ForestNode::kLeaf) {
      for (int32_t vote = node.first; vote < node.first + node.count; ++vote)
        forest.add_number(source_.numbers[vote], source_.targets[vote]);
      return forest.add({});
    }
    ForestNode copy = node;
    std::vector<double> numbers;
    for (const ForestNode* link = &node; link != nullptr; link = next_in_chain(*link)) {
      std::ranges::copy(source_.numbers_of(*link), std::back_inserter(numbers));
      copy.missing_is_true |= link->missing_is_true;
      copy.if_false = copies_[link->if_false];
    }
    copy.if_true = copies_[node.if_true];
    if (dtype_ == DType::F32 && node.test != ForestNode::kMember)
      numbers[0] = threshold_in_float32(numbers[0], node.test);
    // No sample equals these.
    std::erase_if(numbers, [&](double x) {
      return std::isnan(x) || (dtype_ == DType::F32 && static_cast<float>(x) != x);
    });
    if (numbers.empty()) copy.test = ForestNode::kMember;
    std::ranges::sort(numbers);
    for (const double number : numbers) forest.add_number(number);
    return forest.add(copy);
  }

  const Builder& builder_;
  const Forest& source_;
  DType dtype_;
  std::vector<int32_t> parents_;
  std::vector<int32_t> copies_;  ///< Each node's position in the copy.
};

Value call_forest(Value samples, const Forest& forest, const library::ForestSettings& settings) {
  Builder& builder = samples.builder();
  int64_t highest = -1;
  for (const ForestNode& node : forest.nodes) {
    if (node.test != ForestNode::kLeaf) {
      highest = std::max<int64_t>(highest, node.feature);
    } else if (settings.aggregate != Aggregate::Sum &&
               std::ranges::count(forest.numbers_of(node), identity_of(settings.aggregate)) > 0) {
      builder.fail("a leaf has an infinite weight, which cannot be told from having none",
                   "give it a finite one");
    }
  }
  builder.require(lt(highest, samples.dim(1)), cat("the trees read feature ", highest));
  std::vector<Value> inputs;
  for (const Tensor& table : library::forest_tables(forest))
    inputs.push_back(builder.constant(table));
  inputs.push_back(samples);
  return builder.add(library::forest_call(settings), inputs,
                     {{DType::F64, {samples.dim(0), settings.targets}}})[0];
}

}  // namespace

Value forest_scores(Value samples, const Forest& forest, int64_t targets, Aggregate aggregate) {
  expect_rank(samples, 2, "the input");
  if (samples.dtype() != DType::F64) samples = cast(DType::F32, samples);
  const auto trees = std::ssize(forest.roots);
  const int64_t calls =
      std::clamp<int64_t>((trees + kTreesInCall - 1) / kTreesInCall, 1, kMostForestCalls);
  TreeCopier copier(samples.builder(), forest, samples.dtype());
  std::vector<Value> parts;
  for (int64_t call = 0; call < calls; ++call) {
    const auto roots = std::span(forest.roots).first(trees * (call + 1) / calls);
    parts.push_back(call_forest(samples, copier.copy(roots.subspan(trees * call / calls)),
                                {targets, aggregate, samples.dtype()}));
  }
  if (aggregate == Aggregate::Sum) return combine(Op::Add, parts);
  return map(combine(aggregate == Aggregate::Min ? Op::Min : Op::Max, parts),
             [&](Expr score) { return select(eq(score, identity_of(aggregate)), 0.0, score); });
}

}  // namespace tw::ops
