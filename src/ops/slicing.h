#pragma once

#include <vector>

#include "ops/arguments.h"

namespace tw::ops {

// Operators that cut tensors apart and put them together.

/// Python's `begin:end:step` on one axis. A negative bound counts from the end, a bound past an
/// end is clamped, and an undefined one is left out. `{}` takes the whole axis.
struct Slice {
  Expr begin;
  Expr end;
  int64_t step = 1;
};

/// One Slice an axis.
[[nodiscard]] Value strided_slice(Value x, const std::vector<Slice>& slices);
/// The box with this corner and shape, which is required to lie within `x`.
[[nodiscard]] Value slice(Value x, const Indices& corner, const Shape& shape);
/// The same on one axis.
[[nodiscard]] Value slice_axis(Value x, int64_t axis, Expr begin, Expr size);
/// Python's `x[..., position, ...]`: drops the axis. `position` is a size, and may be negative.
[[nodiscard]] Value take(Value x, int64_t axis, Expr position);

/// `sizes` add up to the axis; one of them may be the constant -1.
[[nodiscard]] std::vector<Value> split(Value x, int64_t axis, std::vector<Expr> sizes);
[[nodiscard]] std::vector<Value> split_evenly(Value x, int64_t axis, int64_t parts);
[[nodiscard]] std::vector<Value> unstack(Value x, int64_t axis, int64_t count);

[[nodiscard]] Value concat(const std::vector<Value>& parts, int64_t axis);
[[nodiscard]] Value stack(const std::vector<Value>& parts, int64_t axis);

/// What lies beyond the ends of `a b c`.
enum class PadMode : uint8_t {
  Constant,
  Edge,       ///< a a | a b c | c c
  Reflect,    ///< c b | a b c | b a
  Symmetric,  ///< b a | a b c | c b
  Wrap,       ///< b c | a b c | a b
};

/// Adds `before[k]` and `after[k]` elements to axis `k`; a negative amount removes them.
/// `filler` is for PadMode::Constant: a constant or an `only_element`, and zero if undefined.
[[nodiscard]] Value pad(Value x, const std::vector<Expr>& before, const std::vector<Expr>& after,
                        PadMode mode = PadMode::Constant, Expr filler = {});

/// Keeps the elements of each matrix with `lowest <= column - row <= highest`, and zeroes the rest.
/// The bounds are sizes or Index expressions that read tensors; an undefined one is no bound.
[[nodiscard]] Value band(Value x, Expr lowest, Expr highest);

}  // namespace tw::ops
