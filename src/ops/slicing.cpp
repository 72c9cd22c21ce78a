#include "ops/slicing.h"

#include <algorithm>
#include <utility>

#include "expr/index.h"
#include "ops/elementwise.h"

namespace tw::ops {
namespace {

/// Exporters write "to the end" as some constant at least this large.
constexpr int64_t kFarBound = 1'000'000'000;

Expr counted_from_start(Expr position, Expr size) {
  if (provably_le(0, position)) return position;
  if (provably_lt(position, 0)) return position + size;
  return select(lt(position, 0), position + size, position);
}

/// A slice's bound, within [low, size + low].
Expr clamped_bound(Builder& builder, Expr bound, Expr size, int64_t low) {
  const int64_t known = std::clamp(bound.as_int().value_or(0), -kMaxTensorBytes, kMaxTensorBytes);
  if (std::abs(known) < kFarBound) return clamp(counted_from_start(bound, size), low, size + low);
  if (size.is_const()) return clamp(counted_from_start(known, size), low, size + low);
  if (std::abs(known) < kMaxTensorBytes) {
    builder.require(lt(size, std::abs(known)), "the axis is longer than the slice's bound");
  }
  return known > 0 ? size + low : Expr(low);
}

void expect_one_per_axis(Value x, size_t count, std::string_view what) {
  if (std::cmp_equal(count, x.rank())) return;
  reject(x.builder(), cat("there are ", count, " ", what, " for the axes of ", x.type()));
}

/// The cell of an axis of `size` that `position` stands for. It is at most `overhang` outside.
Expr folded_into_axis(PadMode mode, Expr position, Expr size, Expr overhang) {
  if (mode == PadMode::Edge) return clamp(position, 0, size - 1);
  if (mode == PadMode::Wrap) return position % size;
  const int repeats_edge = mode == PadMode::Symmetric ? 1 : 0;
  const Expr mirror = size * 2 - 2 + repeats_edge;
  const Expr unfolded = provably_lt(overhang, size + repeats_edge)
                            ? max(position, -position - repeats_edge)
                            : position % max(mirror + repeats_edge, 1);
  return min(unfolded, mirror - unfolded);
}

/// Checks that `parts` differ on `axis` alone, and gives the first one's shape.
Shape common_shape_around(const std::vector<Value>& parts, int axis) {
  Shape shape = parts[0].shape();
  for (const Value part : parts) {
    expect_same_dtype(parts[0], part);
    const Shape own = part.shape();
    if (own.size() == shape.size() && replaced(own, axis, shape[axis]) == shape) continue;
    const std::string cause =
        cat("cannot join ", parts[0].shape(), " and ", own, " along axis ", axis);
    if (own.size() != shape.size()) reject(part.builder(), cause);
    for (int k = 0; k < part.rank(); ++k) {
      if (k != axis) shape[k] = part.builder().same_size(shape[k], own[k], cause);
    }
  }
  return shape;
}

}  // namespace

Value strided_slice(Value x, const std::vector<Slice>& slices) {
  Builder& builder = x.builder();
  expect_one_per_axis(x, slices.size(), "slices");
  Shape shape;
  Indices corner;
  Dims steps;
  for (int k = 0; k < x.rank(); ++k) {
    const Slice& part = slices[k];
    if (part.step == 0) reject(builder, cat("the step on axis ", k, " is zero"));
    const int64_t step = std::clamp(part.step, -kMaxTensorBytes, kMaxTensorBytes);
    const Expr size = x.dim(k);
    const int64_t low = step > 0 ? 0 : -1;
    Expr begin = step > 0 ? Expr(0) : size - 1;
    Expr end = step > 0 ? size : Expr(-1);
    if (part.begin.defined()) begin = clamped_bound(builder, part.begin, size, low);
    if (part.end.defined()) end = clamped_bound(builder, part.end, size, low);
    shape.push_back(max(ceil_div(step > 0 ? end - begin : begin - end, std::abs(step)), 0));
    // Where clamping moves a constant start forward, the result is empty and nothing is read.
    const int64_t known = part.begin.defined() ? part.begin.as_int().value_or(-1) : -1;
    corner.push_back(step > 0 && known >= 0 && known < kFarBound ? Expr(known) : begin);
    steps.push_back(step);
  }
  if (shape == x.shape() && steps == Dims(x.rank(), 1)) return x;
  return builder.compute(shape, [&](Indices i) {
    for (int k = 0; k < x.rank(); ++k) i[k] = corner[k] + i[k] * steps[k];
    return x(i);
  });
}

Value slice(Value x, const Indices& corner, const Shape& shape) {
  expect_one_per_axis(x, corner.size(), "starts");
  expect_one_per_axis(x, shape.size(), "sizes");
  for (int k = 0; k < x.rank(); ++k) {
    const Expr fits = le(0, corner[k]) & le(0, shape[k]) & le(shape[k], x.dim(k) - corner[k]);
    if (fits == boolean(true)) continue;
    x.builder().require(fits, cat("a slice of ", shape, " at ", corner, " leaves ", x.type()));
  }
  if (shape == x.shape()) return x;
  return x.builder().compute(shape, [&](Indices i) {
    for (int k = 0; k < x.rank(); ++k) i[k] = corner[k] + i[k];
    return x(i);
  });
}

Value slice_axis(Value x, int64_t axis, Expr begin, Expr size) {
  const int k = axis_of(x, axis);
  return slice(x, replaced(Indices(x.rank(), 0), k, begin), replaced(x.shape(), k, size));
}

Value take(Value x, int64_t axis, Expr position) {
  const int k = axis_of(x, axis);
  const Expr at = counted_from_start(position, x.dim(k));
  const Expr fits = le(0, at) & lt(at, x.dim(k));
  if (fits != boolean(true)) {
    x.builder().require(fits, cat("index ", position, " is outside axis ", k, " of ", x.type()));
  }
  return x.builder().compute(erased(x.shape(), k),
                             [&](const Indices& i) { return x(inserted(i, k, at)); });
}

std::vector<Value> split(Value x, int64_t axis, std::vector<Expr> sizes) {
  const Expr whole = x.dim(axis_of(x, axis));
  const std::string cause = cat("cannot split axis ", axis, " of ", x.type(), " into ", sizes);
  Expr total = 0;
  for (const Expr size : sizes) total = total + size;
  if (const auto open = std::ranges::find(sizes, Expr(-1)); open != sizes.end()) {
    *open = whole - (total + 1);
  } else {
    x.builder().require(eq(total, whole), cause);
  }
  std::vector<Value> parts;
  Expr begin = 0;
  for (const Expr size : sizes) {
    parts.push_back(slice_axis(x, axis, begin, size));
    begin = begin + size;
  }
  return parts;
}

std::vector<Value> split_evenly(Value x, int64_t axis, int64_t parts) {
  expect_part_count(x.builder(), parts);
  const int k = axis_of(x, axis);
  const std::string cause = cat("cannot split axis ", k, " of ", x.type(), " in ", parts);
  if (parts == 0) reject(x.builder(), cause);
  x.builder().require(eq(x.dim(k) % parts, 0), cause);
  const Expr size = x.dim(k) / parts;
  std::vector<Value> pieces;
  pieces.reserve(parts);
  for (int64_t n = 0; n < parts; ++n) pieces.push_back(slice_axis(x, k, size * n, size));
  return pieces;
}

std::vector<Value> unstack(Value x, int64_t axis, int64_t count) {
  expect_part_count(x.builder(), count);
  const int k = axis_of(x, axis);
  x.builder().require(eq(x.dim(k), count),
                      cat("axis ", k, " of ", x.type(), " is not of size ", count));
  std::vector<Value> parts;
  parts.reserve(count);
  for (int64_t n = 0; n < count; ++n) {
    parts.push_back(x.builder().compute(erased(x.shape(), k),
                                        [&](const Indices& i) { return x(inserted(i, k, n)); }));
  }
  return parts;
}

Value concat(const std::vector<Value>& parts, int64_t axis) {
  TW_ASSERT(!parts.empty());
  const int k = axis_of(parts[0], axis);
  const Shape shape = common_shape_around(parts, k);
  std::vector<Value> filled;
  std::vector<Expr> ends;
  for (const Value part : parts) {
    if (part.dim(k) == 0) continue;
    filled.push_back(part);
    ends.push_back(ends.empty() ? part.dim(k) : ends.back() + part.dim(k));
  }
  if (filled.size() <= 1) return filled.empty() ? parts[0] : filled[0];
  return parts[0].builder().compute(replaced(shape, k, ends.back()), [&](const Indices& i) {
    std::vector<Expr> pieces;
    for (size_t n = 0; n < filled.size(); ++n) {
      const Expr size = filled[n].dim(k);
      pieces.push_back(filled[n](replaced(i, k, size == 1 ? Expr(0) : i[k] - (ends[n] - size))));
    }
    return piecewise(i[k], ends, pieces);
  });
}

Value stack(const std::vector<Value>& parts, int64_t axis) {
  TW_ASSERT(!parts.empty());
  Builder& builder = parts[0].builder();
  const int k = normalize_axis(builder, axis, parts[0].rank() + 1);
  Shape shape = parts[0].shape();
  for (const Value part : parts) {
    expect_same_dtype(parts[0], part);
    shape = same_shape(builder, shape, part.shape());
  }
  return builder.compute(inserted(shape, k, parts.size()), [&](const Indices& i) {
    std::vector<Expr> pieces;
    for (const Value part : parts) pieces.push_back(part(erased(i, k)));
    return piecewise(i[k], pieces);
  });
}

Value pad(Value x, const std::vector<Expr>& before, const std::vector<Expr>& after, PadMode mode,
          Expr filler) {
  Builder& builder = x.builder();
  expect_one_per_axis(x, before.size(), "paddings");
  expect_one_per_axis(x, after.size(), "paddings");
  std::vector<int> padded;
  Shape shape = x.shape();
  for (int k = 0; k < x.rank(); ++k) {
    if (before[k] == 0 && after[k] == 0) continue;
    padded.push_back(k);
    shape[k] = before[k] + shape[k] + after[k];
    if (mode != PadMode::Constant) {
      builder.require(gt(x.dim(k), 0) | eq(shape[k], 0), "cannot extend an empty axis");
    }
  }
  if (padded.empty()) return x;
  expect_sizes(builder, shape);
  if (mode != PadMode::Constant) {
    return builder.compute(shape, [&](Indices i) {
      for (const int k : padded) {
        i[k] = folded_into_axis(mode, i[k] - before[k], x.dim(k), max(before[k], after[k]));
      }
      return x(i);
    });
  }

  if (!filler.defined()) filler = zero_element(builder, x.dtype());
  if (filler.is_const() && x.dtype() <= DType::F64) filler = cast(x.dtype(), filler);
  if (filler.dtype() != x.dtype()) {
    reject(builder, cat("cannot pad ", x.type(), " with a value of type ", filler.dtype()));
  }
  return builder.compute(shape, [&](Indices i) {
    Expr inside = boolean(true);
    for (const int k : padded) {
      i[k] = i[k] - before[k];
      inside = inside & le(0, i[k]) & lt(i[k], x.dim(k));
    }
    return guard(inside, x(i), filler);
  });
}

Value band(Value x, Expr lowest, Expr highest) {
  expect_min_rank(x, 2, "the input");
  const Expr zero = zero_element(x.builder(), x.dtype());
  return x.builder().compute(x.shape(), [&](const Indices& i) {
    const Expr diagonal = i.back() - i[i.size() - 2];
    Expr kept = boolean(true);
    if (lowest.defined()) kept = kept & le(lowest, diagonal);
    if (highest.defined()) kept = kept & le(diagonal, highest);
    return select(kept, x(i), zero);
  });
}

}  // namespace tw::ops
