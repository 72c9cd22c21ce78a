#include "passes/merging/merger.h"

#include <algorithm>

#include "expr/sizes.h"
#include "expr/traverse.h"
#include "passes/patterns.h"

namespace tw {

Member take_apart(const Node& node, Expr body) {
  Member member{&node};
  member.skeleton = transform(
      body, [](Expr part) { return part.dtype() != DType::Index; },
      [&](Expr part) {
        if (part.op() != Op::Load && !part.is_const()) return part;
        member.operands.push_back(part);
        return load(static_cast<int>(member.operands.size()) - 1, part.dtype(), {});
      });
  return member;
}

OffsetLoad split_offsets(Expr read) {
  Indices subscripts;
  Dims offsets;
  for (const Expr subscript : read.args()) {
    // A polynomial's constant term comes last.
    const Expr last = subscript.op() == Op::Add ? subscript.arg(1) : subscript;
    offsets.push_back(last.as_int().value_or(0));
    subscripts.push_back(offsets.back() == 0 ? subscript : subscript - last);
  }
  return {load(read.id(), read.dtype(), subscripts), offsets};
}

bool evenly_spaced(std::span<const Dims> points) {
  for (size_t i = 2; i < points.size(); ++i) {
    for (size_t axis = 0; axis < points[0].size(); ++axis) {
      if (points[i][axis] - points[i - 1][axis] != points[1][axis] - points[0][axis]) return false;
    }
  }
  return true;
}

Expr as_progression(std::span<const Expr> reads, Expr position) {
  const Expr base = split_offsets(reads[0]).base;
  std::vector<Dims> points;
  for (const Expr read : reads) {
    OffsetLoad split = split_offsets(read);
    if (split.base != base) return {};
    points.push_back(std::move(split.offsets));
  }
  if (!evenly_spaced(points)) return {};
  Indices subscripts(reads[0].args().begin(), reads[0].args().end());
  for (size_t axis = 0; axis < subscripts.size(); ++axis) {
    subscripts[axis] = subscripts[axis] + position * (points[1][axis] - points[0][axis]);
  }
  return load(base.id(), base.dtype(), subscripts);
}

size_t GroupKeyHash::operator()(const GroupKey& key) const {
  size_t hash = 0;
  for (const Expr part : key) hash = hash * 31 + part.hash();
  return hash;
}

GroupKey space_key(const Graph& graph, const Node& node) {
  const Compute& compute = *node.as<Compute>();
  const Shape& shape = graph.type(node.outputs[0]).shape;
  GroupKey key = {static_cast<int>(compute.reducer), shape.size(), compute.reduce_extents.size()};
  key.insert(key.end(), shape.begin(), shape.end());
  key.insert(key.end(), compute.reduce_extents.begin(), compute.reduce_extents.end());
  return key;
}

/// The space of a merged node.
struct Merger::Stacking {
  Expr position;       ///< The variable that says which member.
  Indices renumbered;  ///< What the members' variables become.
  Origins origins;
};

Merger::Merger(const Graph& source)
    : source_(source), rewriter_(source), slices_(source.value_count()) {}

Expr Merger::translate(Expr expr) const {
  return replace_loads(expr, [&](Expr read) {
    const Expr slice = slices_[read.id()];
    if (!slice.defined()) return with_tensor(read, rewriter_[read.id()]);
    return substitute(slice, read.args());
  });
}

void Merger::copy(const Node& node) {
  const auto* compute = node.as<Compute>();
  const bool reads_slices =
      std::ranges::any_of(node.inputs, [&](ValueId input) { return slices_[input].defined(); });
  // A checked subscript on an axis of size 1 would vanish in a slice's Load.
  if (compute == nullptr || !reads_slices || compute->body.has_check()) {
    for (const ValueId input : node.inputs) materialize(input);
    return rewriter_.copy(node);
  }
  rewriter_.set_body(node, translate(body_over_values(node)));
}

void Merger::materialize(ValueId value) {
  if (rewriter_.has(value)) return;
  rewriter_.replace(value, target().add_compute(source_.type(value).shape, {slices_[value]},
                                                source_.producer(value).origins));
}

void Merger::stack(std::span<const Member> members) {
  const Member& first = members[0];
  Compute compute = *first.node->as<Compute>();
  const Shape& shape = source_.type(first.node->outputs[0]).shape;
  const int rank = static_cast<int>(shape.size());
  const int axis = rank < 2 ? rank : rank - 1;
  Shape stacked_shape = shape;
  stacked_shape.insert(stacked_shape.begin() + axis, members.size());

  Stacking stacking{var(axis, members.size()), vars_over(stacked_shape), {}};
  stacking.renumbered.erase(stacking.renumbered.begin() + axis);
  for (const Expr k : vars_over(compute.reduce_extents, rank + 1)) stacking.renumbered.push_back(k);
  for (const Member& member : members) merge_origins(stacking.origins, member.node->origins);

  compute.body = replace_loads(substitute(first.skeleton, stacking.renumbered), [&](Expr slot) {
    std::vector<Expr> column;
    for (const Member& member : members) column.push_back(member.operands[slot.id()]);
    return stack_operands(std::move(column), stacking);
  });
  const ValueId merged = target().add_compute(stacked_shape, compute, stacking.origins);
  for (size_t position = 0; position < members.size(); ++position) {
    Indices at = vars_over(shape);
    at.insert(at.begin() + axis, position);
    set_slice(members[position].node->outputs[0], target().element(merged, at));
  }
}

Expr Merger::stack_operands(std::vector<Expr> column, const Stacking& stacking) {
  for (Expr& operand : column) operand = substitute(operand, stacking.renumbered);
  if (std::ranges::count(column, column[0]) == std::ssize(column)) return translate(column[0]);
  const bool constants = std::ranges::all_of(column, [&](Expr operand) {
    return (operand.is_const() || is_table(source_, operand)) && operand.vars() == column[0].vars();
  });
  if (constants) return stack_constants(column, stacking);
  for (Expr& operand : column) operand = translate(operand);
  const Expr in_place = as_progression(column, stacking.position);
  return in_place.defined() ? in_place : stack_by_copying(column, stacking);
}

Expr Merger::stack_constants(const std::vector<Expr>& column, const Stacking& stacking) {
  const Indices axes = vars_in(column[0]);
  Indices at = axes;
  at.insert(at.begin(), stacking.position);
  if (!stacked_constants_.contains(column)) {
    Tensor stacked(column[0].dtype(), Sizes()(extents_of(at)));
    std::byte* out = stacked.data();
    for (const Expr operand : column) {
      const Tensor part = tabulate(source_, operand, axes);
      out = std::copy_n(part.data(), part.bytes(), out);
    }
    stacked_constants_[column] = target().add_constant(std::move(stacked), stacking.origins);
  }
  return target().element(stacked_constants_[column], at);
}

Expr Merger::stack_by_copying(const std::vector<Expr>& column, const Stacking& stacking) {
  const Expr element = piecewise(stacking.position, column);
  Indices at = vars_in(element);
  std::ranges::sort(at, {}, &Expr::id);
  if (!stacked_copies_.contains(column)) {
    stacked_copies_[column] =
        target().add_compute(extents_of(at), {with_axes(element, at)}, stacking.origins);
  }
  return target().element(stacked_copies_[column], at);
}

Graph Merger::finish() {
  for (const Output& output : source_.outputs()) materialize(output.value);
  return rewriter_.finish();
}

}  // namespace tw
