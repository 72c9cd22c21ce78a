// Siblings are found by value numbering that ignores constants and the offsets of subscripts. Nodes
// with one number are a family. They lie equally far from the same tensors, so none can depend on
// another, and the merged node can take the place of the first.

#include <algorithm>
#include <utility>

#include "expr/traverse.h"
#include "graph/dependencies.h"
#include "graph/fusion_limits.h"
#include "passes/merging/merger.h"
#include "passes/merging/stages.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// The levels of Bool nodes that `with_masks_inlined` looks through. A guess.
constexpr int kMaskDepth = 3;

struct Family {
  std::vector<Member> members;  ///< Once it is known to be regular, in the order of the new axis.
  std::vector<int> parents;     ///< Families of which each member here reads its own member.
  bool regular = false;         ///< Merging it needs no copy, provided that its parents are merged.
  bool after_gemm = false;      ///< Its members start from different parts of one GEMM.
  bool wanted = false;
  bool added = false;
};

bool is_gemm(const Node& node) {
  const auto* compute = node.as<Compute>();
  return compute != nullptr && compute->reducer == Reducer::Sum &&
         compute->reduce_extents.size() == 1 && compute->body.op() == Op::Mul &&
         node.inputs.size() == 2;
}

class SiblingBatcher {
 public:
  explicit SiblingBatcher(const Graph& graph)
      : graph_(graph),
        uses_(graph),
        family_of_(graph.value_count(), -1),
        position_of_(graph.value_count()) {}

  Graph run() {
    number_nodes();
    for (Family& family : families_) arrange(family);
    for (size_t number = families_.size(); number-- > 0;) {
      Family& family = families_[number];
      family.wanted = family.wanted || (family.regular && gains(family));
      for (const int parent : family.parents) families_[parent].wanted |= family.wanted;
    }
    Merger merger(graph_);
    for (const Node& node : graph_.nodes()) {
      const int number = node.as<Compute>() != nullptr ? family_of_[node.outputs[0]] : -1;
      if (number < 0 || !families_[number].wanted) {
        merger.copy(node);
      } else if (!std::exchange(families_[number].added, true)) {
        merger.stack(families_[number].members);
      }
    }
    return merger.finish();
  }

 private:
  void number_nodes() {
    ByGroupKey<int> numbers;
    int barriers = 0;
    for (const Node& node : graph_.nodes()) {
      barriers += is_movable(node) ? 0 : 1;
      if (!is_plain(node) || std::ssize(graph_.type(node.outputs[0]).shape) >= kMaxRank) continue;
      Member member = take_apart(node, with_masks_inlined(node, kMaskDepth));
      GroupKey key = space_key(graph_, node);
      key.insert(key.end(), {barriers, member.skeleton});
      for (const Expr operand : member.operands) key.push_back(likeness(operand));
      const int number = numbers.try_emplace(std::move(key), families_.size()).first->second;
      if (number == std::ssize(families_)) families_.emplace_back();
      families_[number].members.push_back(std::move(member));
      family_of_[node.outputs[0]] = number;
    }
  }

  /// Whether the node is a Compute that reads tensors unconditionally, and not for subscripts.
  static bool is_plain(const Node& node) {
    const auto* compute = node.as<Compute>();
    if (compute == nullptr || compute->body.has_guard() || compute->body.has_check()) return false;
    bool plain = !is_scheduled(node) && may_merge(node.origins);
    visit(compute->body, [&](Expr part) {
      plain = plain && !(part.dtype() == DType::Index && part.has_load());
      return part.has_load();
    });
    return plain;
  }

  /// Siblings often test one tensor against constants of their own, as in `task != 3`. Such masks
  /// are recomputed, since some siblings may share one.
  [[nodiscard]] Expr with_masks_inlined(const Node& node, int depth) const {
    return replace_loads(body_over_values(node), [&](Expr read) {
      const Node& mask = graph_.producer(read.id());
      if (read.dtype() != DType::Bool || depth == 0 || !is_map(mask) || mask.inputs.size() > 2 ||
          !is_plain(mask))
        return read;
      return substitute(with_masks_inlined(mask, depth - 1), read.args());
    });
  }

  [[nodiscard]] bool is_fixed(Expr operand) const {
    return operand.is_const() || is_table(graph_, operand);
  }

  /// What the corresponding operands of siblings have in common.
  [[nodiscard]] Expr likeness(Expr operand) const {
    if (is_fixed(operand)) return operand.vars();
    const int family = family_of_[operand.id()];
    const int root = family < 0 ? operand.id() : graph_.value_count() + family;
    return load(root, operand.dtype(), split_offsets(operand).base.args());
  }

  /// Where an operand lies, once its family is merged.
  [[nodiscard]] Dims place_of(Expr operand) const {
    Dims place = split_offsets(operand).offsets;
    place.insert(place.begin(), position_of_[operand.id()]);
    return place;
  }

  /// Decides whether the family is regular, and in which order.
  void arrange(Family& family) {
    std::vector<Member>& members = family.members;
    if (members.size() < 2) return;
    std::vector<size_t> varying;
    for (size_t slot = 0; slot < members[0].operands.size(); ++slot) {
      const Expr first = members[0].operands[slot];
      const auto same = [&](const Member& member) { return member.operands[slot] == first; };
      if (is_fixed(first) || std::ranges::all_of(members, same)) continue;
      varying.push_back(slot);
      const int parent = family_of_[first.id()];
      const auto same_tensor = [&](const Member& member) {
        return member.operands[slot].id() == first.id();
      };
      if (std::ranges::all_of(members, same_tensor)) {
        family.after_gemm |= graph_.producer(first.id()).as<Compute>() != nullptr &&
                             !is_map(graph_.producer(first.id()));
      } else if (families_[parent].regular) {
        family.parents.push_back(parent);
        family.after_gemm |= families_[parent].after_gemm;
      } else {
        return;
      }
    }
    if (!varying.empty()) {
      std::ranges::stable_sort(
          members, {}, [&](const Member& member) { return place_of(member.operands[varying[0]]); });
    }
    family.regular = std::ranges::all_of(varying, [&](size_t slot) {
      std::vector<Dims> places;
      for (const Member& member : members) places.push_back(place_of(member.operands[slot]));
      return evenly_spaced(places);
    });
    family.after_gemm |= is_gemm(*members[0].node);
    for (size_t position = 0; position < members.size(); ++position)
      position_of_[members[position].node->outputs[0]] = static_cast<int>(position);
  }

  /// Whether merging the family is a gain in itself. An epilogue is merged up to where its results
  /// would be stored anyway; the gates of a cell, which meet again element-wise, are left to fuse.
  [[nodiscard]] bool gains(const Family& family) const {
    const Node& first = *family.members[0].node;
    // GEMMs of higher rank run over whole images, and are large enough alone. A guess.
    constexpr size_t kHighestRank = 3;
    if (is_gemm(first)) return graph_.type(first.outputs[0]).shape.size() <= kHighestRank;
    const auto needs_storage = [&](int consumer) {
      const Node& node = graph_.nodes()[consumer];
      return !is_map(node) || node.as<Compute>()->body.has_guard();
    };
    return family.after_gemm && is_map(first) &&
           std::ranges::all_of(family.members, [&](const Member& member) {
             return std::ranges::any_of(uses_.consumers(member.node->outputs[0]), needs_storage);
           });
  }

  const Graph& graph_;
  Uses uses_;
  std::vector<Family> families_;  ///< In the order of their first members.
  std::vector<int> family_of_;
  std::vector<int> position_of_;
};

}  // namespace

Graph batch_siblings(const Graph& graph) { return SiblingBatcher(graph).run(); }

}  // namespace tw
