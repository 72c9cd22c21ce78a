#include <algorithm>

#include "expr/index.h"
#include "expr/sizes.h"
#include "graph/fusion_limits.h"
#include "passes/merging/merger.h"
#include "passes/merging/stages.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// GEMMs whose N is no multiple of this fill vectors better concatenated than stacked. A guess.
constexpr int64_t kVectorFriendlyWidth = 16;

struct Sharer {
  const Node* node;
  WeightedSum sum;
  int64_t width;
};
using Sharers = std::vector<Sharer>;

/// GEMMs of one activation read nothing else but constants. So they are independent, and the merged
/// node can take the place of the first.
class ActivationSharer {
 public:
  explicit ActivationSharer(const Graph& graph) : graph_(graph), merger_(graph) {}

  Graph run() {
    ByGroupKey<Sharers> groups;
    std::vector<Sharers*> group_of;
    int barriers = 0;
    for (const Node& node : graph_.nodes()) {
      barriers += is_movable(node) ? 0 : 1;
      group_of.push_back(join_group(node, barriers, groups));
    }
    for (size_t index = 0; index < group_of.size(); ++index) {
      const Node& node = graph_.nodes()[index];
      const Sharers* group = group_of[index];
      if (group == nullptr || group->size() < 2) {
        merger_.copy(node);
      } else if (group->front().node == &node) {
        merge(*group);
      }
    }
    return merger_.finish();
  }

 private:
  Sharers* join_group(const Node& node, int barriers, ByGroupKey<Sharers>& groups) const {
    const std::optional<WeightedSum> sum = weighted_sum(graph_, node);
    if (!sum || !may_merge(node.origins) || !is_direct_load(sum->activation)) return nullptr;
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    const Shape& summed = node.as<Compute>()->reduce_extents;
    const int last = static_cast<int>(shape.size()) - 1;
    if (last < 1 || last + 1 >= kMaxRank || sum->activation.uses_var(last)) return nullptr;
    const int64_t width = shape.back().as_int().value_or(0);
    uint64_t matrix_vars = var(last, shape.back()).vars();
    for (const Expr k : vars_over(summed, last + 1)) matrix_vars |= k.vars();
    if (width == 0 || sum->weights.vars() != matrix_vars) return nullptr;

    // Unequal widths merge only with one row for each sample. With more rows, keeping each GEMM's
    // epilogue fused is worth more.
    const bool one_row = product(std::span(shape).subspan(1, last - 1)) == 1;
    GroupKey key = {barriers, sum->activation, last, one_row ? 0 : width};
    key.insert(key.end(), shape.begin(), shape.end() - 1);
    key.insert(key.end(), summed.begin(), summed.end());
    Sharers& group = groups[key];
    group.push_back({&node, *sum, width});
    return &group;
  }

  void merge(Sharers group) {
    // Every step of a recurrence must come to the same order, to share the merged weights.
    std::ranges::stable_sort(group, {}, [](const Sharer& sharer) {
      return std::pair(sharer.width, sharer.sum.weights.id());
    });
    Sharers irregular;
    for (auto first = group.begin(); first != group.end();) {
      const auto last = std::ranges::upper_bound(group, first->width, {}, &Sharer::width);
      if (last - first > 1 && first->width % kVectorFriendlyWidth == 0) {
        stack({first, last});
      } else {
        irregular.insert(irregular.end(), first, last);
      }
      first = last;
    }
    if (!irregular.empty()) concatenate(irregular);
  }

  void stack(std::span<const Sharer> group) {
    std::vector<Member> members;
    for (const Sharer& sharer : group)
      members.push_back(take_apart(*sharer.node, sharer.sum.activation * sharer.sum.weights));
    merger_.stack(members);
  }

  void concatenate(const Sharers& group) {
    Compute compute = *group[0].node->as<Compute>();
    Shape shape = graph_.type(group[0].node->outputs[0]).shape;
    const int last = static_cast<int>(shape.size()) - 1;
    Origins origins;
    shape.back() = 0;
    for (const Sharer& sharer : group) {
      shape.back() = shape.back() + sharer.width;
      merge_origins(origins, sharer.node->origins);
    }
    Indices axes = vars_over(compute.reduce_extents, last + 1);
    axes.push_back(var(last, shape.back()));
    Graph& target = merger_.target();
    compute.body = merger_.translate(group[0].sum.activation) *
                   target.element(concatenated_weights(group, axes, last), axes);
    const ValueId merged = target.add_compute(shape, compute, origins);

    int64_t offset = 0;
    for (const Sharer& sharer : group) {
      Indices at = vars_over(shape);
      at.back() = var(last, sharer.width) + offset;
      merger_.set_slice(sharer.node->outputs[0], target.element(merged, at));
      offset += sharer.width;
    }
  }

  ValueId concatenated_weights(const Sharers& group, Indices axes, int last) {
    GroupKey key = axes;
    for (const Sharer& sharer : group) key.push_back(sharer.sum.weights);
    if (const auto found = weights_.find(key); found != weights_.end()) return found->second;
    Tensor joined(group[0].sum.weights.dtype(), Sizes()(extents_of(axes)));
    const int64_t rows = joined.size() / joined.dims().back();
    const int64_t row_bytes = joined.dims().back() * byte_size(joined.dtype());
    std::byte* corner = joined.data();
    for (const Sharer& sharer : group) {
      axes.back() = var(last, sharer.width);
      const Tensor part = tabulate(graph_, sharer.sum.weights, axes);
      const int64_t bytes = sharer.width * byte_size(part.dtype());
      for (int64_t row = 0; row < rows; ++row)
        std::copy_n(part.data() + row * bytes, bytes, corner + row * row_bytes);
      corner += bytes;
    }
    return weights_[key] = merger_.target().add_constant(std::move(joined), group[0].node->origins);
  }

  const Graph& graph_;
  Merger merger_;
  ByGroupKey<ValueId> weights_;
};

}  // namespace

Graph share_activations(const Graph& graph) { return ActivationSharer(graph).run(); }

}  // namespace tw
