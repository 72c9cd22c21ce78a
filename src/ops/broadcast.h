#pragma once

#include <string>

#include "graph/builder.h"

namespace tw::ops {

// NumPy's broadcasting. The constant 1 always stretches. An open size does so at run time, unless
// the graph is built on the assumption that open sizes which meet are equal.

/// The size in which two meet. `cause` is the error if they cannot.
[[nodiscard]] Expr broadcast_sizes(Builder& builder, Expr a, Expr b, const std::string& cause);
[[nodiscard]] Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b);

/// The same where only `size` may stretch.
[[nodiscard]] Expr stretch_size(Builder& builder, Expr size, Expr target, const std::string& cause);

/// Where an axis of `x` is read, at the point `index` of an axis that it is broadcast to.
[[nodiscard]] Expr broadcast_subscript(Value x, int axis, Expr index);
/// The same for all the axes of `x`, and the element there.
[[nodiscard]] Indices broadcast_subscripts(Value x, const Indices& indices);
[[nodiscard]] Expr broadcast_read(Value x, const Indices& indices);

}  // namespace tw::ops
