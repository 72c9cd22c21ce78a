#include "ops/broadcast.h"

#include <algorithm>

#include "ops/arguments.h"

namespace tw::ops {
namespace {

/// The size that several open ones broadcast to: the first that is not 1. They are in a fixed
/// order, so the same ones give the same expression however they came to meet.
Expr first_not_one(Shape sizes) {
  std::ranges::sort(sizes, {}, &Expr::hash);
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  Expr result = sizes.back();
  for (size_t k = sizes.size() - 1; k-- > 0;) result = select(eq(sizes[k], 1), result, sizes[k]);
  return result;
}

/// The inverse of `first_not_one`.
Shape members_of(Expr size) {
  Shape members;
  for (; size.op() == Op::Select && size.arg(0) == eq(size.arg(2), 1); size = size.arg(1))
    members.push_back(size.arg(2));
  members.push_back(size);
  return members;
}

/// Whether `size` went into `result`, and so is known to be 1 or equal to it.
bool is_part_of(Expr size, Expr result) {
  const Shape members = members_of(result);
  return std::ranges::all_of(members_of(size),
                             [&](Expr member) { return std::ranges::count(members, member) > 0; });
}

}  // namespace

Expr stretch_size(Builder& builder, Expr size, Expr target, const std::string& cause) {
  if (size == 1 || size == target) return target;
  if (size.is_const() || builder.assume_equal_sizes())
    return builder.same_size(size, target, cause);
  if (!is_part_of(size, target)) builder.require(eq(size, target) | eq(size, 1), cause);
  return target;
}

Expr broadcast_sizes(Builder& builder, Expr a, Expr b, const std::string& cause) {
  // Past this many, the size gets a symbol, so that expressions stay short. A guess.
  constexpr size_t kMostMembers = 32;
  if (a == 1 || a == b) return b;
  if (b == 1) return a;
  if (a.is_const()) return stretch_size(builder, b, a, cause);
  if (b.is_const()) return stretch_size(builder, a, b, cause);
  if (builder.assume_equal_sizes()) return builder.same_size(a, b, cause);
  if (is_part_of(a, b)) return b;
  if (is_part_of(b, a)) return a;
  builder.require(eq(a, b) | eq(a, 1) | eq(b, 1), cause);
  const Shape members = joined(members_of(a), members_of(b));
  if (members.size() <= kMostMembers) return first_not_one(members);
  return builder.name_size(select(eq(a, 1), b, a));
}

Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape shape = a.size() < b.size() ? b : a;
  const size_t offset = shape.size() - shorter.size();
  for (size_t k = 0; k < shorter.size(); ++k) {
    Expr& size = shape[offset + k];
    if (size == shorter[k] || shorter[k] == 1) continue;
    size = size == 1 ? shorter[k]
                     : broadcast_sizes(builder, size, shorter[k],
                                       cat("shapes do not broadcast: ", a, " and ", b));
  }
  return shape;
}

Expr broadcast_subscript(Value x, int axis, Expr index) {
  const Expr size = x.dim(axis);
  if (size == 1) return 0;
  if (size.is_const() || x.builder().assumes_equal_sizes() || index % size == index) return index;
  // A remainder shows the passes that rows repeat. The last axis takes a stride, to be vectorised.
  return axis < x.rank() - 1 ? index % size : index * cast(DType::Index, ne(size, 1));
}

Indices broadcast_subscripts(Value x, const Indices& indices) {
  Indices own = sublist(indices, indices.size() - x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) own[axis] = broadcast_subscript(x, axis, own[axis]);
  return own;
}

Expr broadcast_read(Value x, const Indices& indices) { return x(broadcast_subscripts(x, indices)); }

}  // namespace tw::ops
