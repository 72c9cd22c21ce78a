#include "ops/shape.h"

#include <algorithm>

#include "expr/index.h"
#include "ops/elementwise.h"

namespace tw::ops {
namespace {

/// The size that `shape[open]` must have for `from` to fit.
Expr remaining_size(Builder& builder, const Shape& from, const Shape& shape, int open) {
  Shape have = from;
  Shape given = erased(shape, open);
  if (std::erase(given, Expr(0)) > 0) std::erase(have, Expr(0));
  const Expr total = product(have);
  const Expr part = product(given);
  if (const std::optional<Expr> quotient = exact_quotient(total, part)) return *quotient;
  builder.require(eq(total % max(part, 1), 0), cat("cannot reshape ", from, " to ", shape));
  return total / max(part, 1);
}

/// Replaces the -1 in `shape`, also where only a request can tell which size it is.
Shape resolve_open_size(Builder& builder, const Shape& from, const Shape& shape) {
  const auto open = std::ranges::find(shape, Expr(-1));
  if (open != shape.end()) {
    const int axis = static_cast<int>(open - shape.begin());
    if (std::ranges::count(shape, Expr(-1)) > 1) {
      reject(builder, cat("more than one size is -1 in ", shape));
    }
    return replaced(shape, axis, remaining_size(builder, from, shape, axis));
  }
  if (product(shape) == product(from)) return shape;

  Shape resolved = shape;
  for (int k = 0; k < std::ssize(shape); ++k) {
    if (shape[k].is_const() || provably_le(0, shape[k])) continue;
    const Expr rest = product(from) / max(product(erased(shape, k)), 1);
    resolved[k] = max(select(eq(shape[k], -1), rest, shape[k]), 0);
  }
  return resolved;
}

/// Runs of axes on both sides of a reshape that hold the same elements; each ends where given.
struct ReshapeGroup {
  size_t from_end;
  size_t to_end;
};

/// Cuts wherever the sizes before the cut, or those after it, have equal products.
std::vector<ReshapeGroup> reshape_groups(const Shape& from, const Shape& to) {
  std::vector<ReshapeGroup> groups;
  size_t to_begin = 0;
  for (size_t a = 1; a < from.size(); ++a) {
    const Expr before = product(sublist(from, 0, a));
    const Expr after = product(sublist(from, a));
    for (size_t b = to_begin; b <= to.size(); ++b) {
      if (product(sublist(to, 0, b)) != before && product(sublist(to, b)) != after) continue;
      groups.push_back({a, b});
      to_begin = b;
      break;
    }
  }
  groups.push_back({from.size(), to.size()});
  return groups;
}

void expect_divisible(Builder& builder, Expr size, int64_t divisor, std::string_view what) {
  builder.require(eq(size % divisor, 0), cat(what, ", ", size, ", is not divisible by ", divisor));
}

/// The number of cells in a block. Refuses one so large that sizes could overflow.
int64_t block_cells(const Builder& builder, const Dims& block) {
  if (std::ranges::any_of(block, [](int64_t size) { return size < 1; })) {
    reject(builder, cat("block sizes must be positive, but are ", block));
  }
  return element_count(block);
}

Value integer_range(Builder& builder, DType dtype, Expr start, Expr limit, int64_t step) {
  const Expr count = step > 0 ? ceil_div(limit - start, step) : ceil_div(start - limit, -step);
  return builder.compute({max(count, 0)},
                         [&](const Indices& i) { return cast(dtype, start + i[0] * step); });
}

}  // namespace

Value from_sizes(Builder& builder, DType dtype, const std::vector<Expr>& sizes) {
  if (!is_integer(dtype)) reject(builder, cat("sizes cannot have the type ", dtype));
  const int64_t count = std::ssize(sizes);
  if (const std::optional<Dims> known = static_dims(sizes)) {
    return builder.constant(Tensor::of_ints(dtype, {count}, *known));
  }
  std::vector<Expr> pieces;
  for (const Expr size : sizes) pieces.push_back(cast(dtype, size));
  return builder.compute({count}, [&](const Indices& i) { return piecewise(i[0], pieces); });
}

Value from_size(Builder& builder, DType dtype, Expr size) {
  if (!is_integer(dtype)) reject(builder, cat("a size cannot have the type ", dtype));
  return fill(builder, {}, cast(dtype, size));
}

Value shape_of(Value x, DType dtype) { return from_sizes(x.builder(), dtype, x.shape()); }

Value size_of(Value x, DType dtype) { return from_size(x.builder(), dtype, product(x.shape())); }

Value fill(Builder& builder, const Shape& shape, Expr element) {
  expect_sizes(builder, shape);
  return builder.compute(shape, [&](const Indices&) { return element; });
}

Value zeros(Builder& builder, DType dtype, const Shape& shape) {
  return fill(builder, shape, zero_element(builder, dtype));
}

Value range(Value start, Value limit, Value step) {
  Builder& builder = start.builder();
  const DType dtype = start.dtype();
  expect_number(start, "the start");
  expect_same_dtype(start, limit);
  expect_same_dtype(start, step);
  const Expr first = only_element(start, "the start");
  const Expr last = only_element(limit, "the limit");
  const Expr stride = only_element(step, "the step");

  const std::optional<Tensor> known_step = builder.known_tensor(step);
  if (known_step && known_step->float_at(0) == 0) reject(builder, "the step is zero");
  if (known_step && is_integer(dtype) && std::abs(known_step->float_at(0)) < kMaxTensorBytes) {
    const auto known_start = builder.known_sizes(start);
    const auto known_limit = builder.known_sizes(limit);
    if (known_start && known_limit) {
      return integer_range(builder, dtype, known_start->front(), known_limit->front(),
                           known_step->int_at(0));
    }
  }

  const Value count = builder.compute({}, [&](const Indices&) {
    if (is_float(dtype)) {
      return cast(DType::I64, max(unary(Op::Ceil, (last - first) / stride), 0));
    }
    const Expr divisor = checked_divisor(cast(DType::I64, stride), 0, builder.origin());
    return max(-floor_div(cast(DType::I64, first) - cast(DType::I64, last), divisor), 0);
  });
  const Shape shape = builder.sizes(count);
  expect_sizes(builder, shape);
  return builder.compute(shape,
                         [&](const Indices& i) { return first + cast(dtype, i[0]) * stride; });
}

Shape reshaped_sizes(Builder& builder, const Shape& from, const Shape& shape) {
  if (shape == from) return shape;
  Shape given = shape;
  std::erase_if(given, [](Expr size) { return size == -1 || !size.is_const(); });
  expect_sizes(builder, given);
  Shape sizes = resolve_open_size(builder, from, shape);
  expect_sizes(builder, sizes);
  if (product(sizes) != product(from)) {
    builder.require(eq(product(sizes), product(from)), cat("cannot reshape ", from, " to ", shape));
  }
  return sizes;
}

Value reshape(Value x, Shape shape) {
  Builder& builder = x.builder();
  const Shape from = x.shape();
  shape = reshaped_sizes(builder, from, shape);
  if (shape == from) return x;
  if (product(shape) == 0) return zeros(builder, x.dtype(), shape);

  return builder.compute(shape, [&](const Indices& i) {
    Indices source;
    size_t to_begin = 0;
    for (const auto [from_end, to_end] : reshape_groups(from, shape)) {
      const Expr position =
          linearize(sublist(i, to_begin, to_end), sublist(shape, to_begin, to_end));
      source = joined(source, delinearize(position, sublist(from, source.size(), from_end)));
      to_begin = to_end;
    }
    return x(source);
  });
}

Value squeeze(Value x, const Axes& axes) {
  const std::vector<bool> dropped = axis_mask(x.builder(), axes, x.rank());
  Shape shape;
  for (int k = 0; k < x.rank(); ++k) {
    if (!dropped[k]) {
      shape.push_back(x.dim(k));
    } else if (x.dim(k) != 1) {
      x.builder().require(eq(x.dim(k), 1), cat("axis ", k, " of ", x.type(), " is not of size 1"));
    }
  }
  if (axes.empty()) return x;
  return x.builder().compute(shape, [&](const Indices& i) {
    Indices source;
    size_t next = 0;
    for (const bool drop : dropped) source.push_back(drop ? Expr(0) : i[next++]);
    return x(source);
  });
}

Value squeeze_all(Value x) {
  Axes axes;
  for (int k = 0; k < x.rank(); ++k) {
    if (x.builder().decide(eq(x.dim(k), 1), cat("the rank of the result depends on ", x.dim(k))))
      axes.push_back(k);
  }
  return squeeze(x, axes);
}

Value unsqueeze(Value x, const Axes& axes) {
  if (axes.empty()) return x;
  const int rank = x.rank() + static_cast<int>(axes.size());
  const std::vector<bool> added = axis_mask(x.builder(), axes, rank);
  if (std::ranges::count(added, true) != std::ssize(axes)) {
    reject(x.builder(), cat("an axis is repeated in ", axes));
  }
  Shape shape;
  int next = 0;
  for (const bool add : added) shape.push_back(add ? Expr(1) : x.dim(next++));
  return x.builder().compute(shape, [&](const Indices& i) {
    Indices source;
    for (int k = 0; k < rank; ++k) {
      if (!added[k]) source.push_back(i[k]);
    }
    return x(source);
  });
}

Value transpose(Value x, const Axes& permutation) {
  const std::vector<bool> named = axis_mask(x.builder(), permutation, x.rank());
  if (std::ssize(permutation) != x.rank() || std::ranges::count(named, false) > 0) {
    reject(x.builder(), cat(permutation, " is not a permutation of the axes of ", x.type()));
  }
  if (permutation == all_axes(x.rank())) return x;
  Shape shape;
  for (const int64_t axis : permutation) shape.push_back(x.dim(static_cast<int>(axis)));
  return x.builder().compute(shape, [&](const Indices& i) {
    Indices source(i.size());
    for (size_t k = 0; k < i.size(); ++k) source[axis_of(x, permutation[k])] = i[k];
    return x(source);
  });
}

Value move_axis(Value x, int64_t from, int64_t to) {
  Axes permutation = all_axes(x.rank());
  permutation.erase(permutation.begin() + axis_of(x, from));
  permutation.insert(permutation.begin() + axis_of(x, to), axis_of(x, from));
  return transpose(x, permutation);
}

Value broadcast_to(Value x, const Shape& shape) {
  if (shape == x.shape()) return x;
  Builder& builder = x.builder();
  const std::string cause = cat("cannot broadcast ", x.shape(), " to ", shape);
  if (x.rank() > std::ssize(shape)) reject(builder, cause);
  expect_sizes(builder, shape);
  Shape result = shape;
  for (int k = 1; k <= x.rank(); ++k) {
    Expr& size = result[result.size() - k];
    size = stretch_size(builder, x.dim(-k), size, cause);
  }
  return builder.compute(result, [&](const Indices& i) { return broadcast_read(x, i); });
}

Value tile(Value x, const std::vector<Expr>& repeats) {
  if (std::ssize(repeats) != x.rank()) {
    reject(x.builder(), cat("the repeats ", repeats, " do not match the axes of ", x.type()));
  }
  expect_sizes(x.builder(), repeats);
  Shape shape = x.shape();
  for (int k = 0; k < x.rank(); ++k) shape[k] = shape[k] * repeats[k];
  if (shape == x.shape()) return x;
  return x.builder().compute(shape, [&](Indices i) {
    for (int k = 0; k < x.rank(); ++k) {
      if (shape[k] != x.dim(k)) i[k] = i[k] % x.dim(k);
    }
    return x(i);
  });
}

Value reverse(Value x, const Axes& axes) {
  if (axes.empty()) return x;
  const std::vector<bool> reversed = axis_mask(x.builder(), axes, x.rank());
  return x.builder().compute(x.shape(), [&](Indices i) {
    for (int k = 0; k < x.rank(); ++k) {
      if (reversed[k]) i[k] = x.dim(k) - 1 - i[k];
    }
    return x(i);
  });
}

Value depth_to_space(Value x, int64_t block, BlockOrder order) {
  expect_rank(x, 4, "the image");
  const int64_t cells = block_cells(x.builder(), {block, block});
  expect_divisible(x.builder(), x.dim(3), cells, "the number of channels");
  const Expr channels = x.dim(3) / cells;
  const Shape shape = {x.dim(0), x.dim(1) * block, x.dim(2) * block, channels};
  return x.builder().compute(shape, [&](const Indices& i) {
    const Expr cell = i[1] % block * block + i[2] % block;
    const Expr channel =
        order == BlockOrder::BlockMajor ? cell * channels + i[3] : i[3] * cells + cell;
    return x(i[0], i[1] / block, i[2] / block, channel);
  });
}

Value space_to_depth(Value x, int64_t block) {
  expect_rank(x, 4, "the image");
  const int64_t cells = block_cells(x.builder(), {block, block});
  expect_divisible(x.builder(), x.dim(1), block, "the height");
  expect_divisible(x.builder(), x.dim(2), block, "the width");
  const Shape shape = {x.dim(0), x.dim(1) / block, x.dim(2) / block, x.dim(3) * cells};
  return x.builder().compute(shape, [&](const Indices& i) {
    const Indices inner = delinearize(i[3], Shape{block, block, x.dim(3)});
    return x(i[0], i[1] * block + inner[0], i[2] * block + inner[1], inner[2]);
  });
}

Value space_to_batch(Value x, const Dims& blocks) {
  const int count = static_cast<int>(blocks.size());
  expect_min_rank(x, count + 1, "the input");
  Shape shape = x.shape();
  shape[0] = shape[0] * block_cells(x.builder(), blocks);
  for (int k = 0; k < count; ++k) {
    expect_divisible(x.builder(), shape[k + 1], blocks[k], "a padded size");
    shape[k + 1] = shape[k + 1] / blocks[k];
  }
  return x.builder().compute(shape, [&](Indices i) {
    const Indices dealt = delinearize(i[0], joined(to_shape(blocks), {x.dim(0)}));
    i[0] = dealt.back();
    for (int k = 0; k < count; ++k) i[k + 1] = i[k + 1] * blocks[k] + dealt[k];
    return x(i);
  });
}

Value batch_to_space(Value x, const Dims& blocks) {
  const int count = static_cast<int>(blocks.size());
  expect_min_rank(x, count + 1, "the input");
  const int64_t cells = block_cells(x.builder(), blocks);
  expect_divisible(x.builder(), x.dim(0), cells, "the batch");
  Shape shape = x.shape();
  shape[0] = shape[0] / cells;
  for (int k = 0; k < count; ++k) shape[k + 1] = shape[k + 1] * blocks[k];
  return x.builder().compute(shape, [&](Indices i) {
    Expr cell = 0;
    for (int k = 0; k < count; ++k) {
      cell = cell * blocks[k] + i[k + 1] % blocks[k];
      i[k + 1] = i[k + 1] / blocks[k];
    }
    i[0] = cell * shape[0] + i[0];
    return x(i);
  });
}

}  // namespace tw::ops
