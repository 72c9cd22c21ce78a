#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "graph/rewriter.h"

namespace tw {

/// A Compute's body, taken apart into what nodes must share to be merged and what may differ.
struct Member {
  const Node* node = nullptr;
  Expr skeleton;               ///< Its Loads have no subscripts, and name positions in `operands`.
  std::vector<Expr> operands;  ///< Literals, and direct Loads that name ValueIds.
};

/// `body` has no guards, and only direct Loads, which name ValueIds.
[[nodiscard]] Member take_apart(const Node& node, Expr body);

/// A direct Load, as one without the constant terms of its subscripts, and those terms.
struct OffsetLoad {
  Expr base;
  Dims offsets;
};
[[nodiscard]] OffsetLoad split_offsets(Expr read);

/// Whether the points are evenly spaced along a line, in order. They may all be the same.
[[nodiscard]] bool evenly_spaced(std::span<const Dims> points);

/// One Load that is `reads[position]`, if they are evenly spaced in one tensor; else undefined.
[[nodiscard]] Expr as_progression(std::span<const Expr> reads, Expr position);

/// Identifies a group of nodes by a list of expressions.
using GroupKey = std::vector<Expr>;
struct GroupKeyHash {
  size_t operator()(const GroupKey& key) const;
};
template <typename T>
using ByGroupKey = std::unordered_map<GroupKey, T, GroupKeyHash>;

/// The start of a key: a Compute's reducer and the extents of its variables.
[[nodiscard]] GroupKey space_key(const Graph& graph, const Node& node);

/// A Rewriter in which values can become slices of merged nodes.
class Merger {
 public:
  explicit Merger(const Graph& source);

  [[nodiscard]] Graph& target() { return rewriter_.target(); }
  void copy(const Node& node);

  /// Adds one node that computes all of `members`, which are independent and have one skeleton and
  /// one space. Its new axis comes before the last, but not before the first.
  void stack(std::span<const Member> members);

  /// Says that the source's `value` is `element`: a Load of the target, in `value`'s variables.
  void set_slice(ValueId value, Expr element) { slices_[value] = element; }
  /// As Rewriter::translate, reading through slices.
  [[nodiscard]] Expr translate(Expr expr) const;

  [[nodiscard]] Graph finish();

 private:
  struct Stacking;
  [[nodiscard]] Expr stack_operands(std::vector<Expr> column, const Stacking& stacking);
  [[nodiscard]] Expr stack_constants(const std::vector<Expr>& column, const Stacking& stacking);
  [[nodiscard]] Expr stack_by_copying(const std::vector<Expr>& column, const Stacking& stacking);
  void materialize(ValueId value);

  const Graph& source_;
  Rewriter rewriter_;
  std::vector<Expr> slices_;
  ByGroupKey<ValueId> stacked_constants_;
  ByGroupKey<ValueId> stacked_copies_;
};

}  // namespace tw
