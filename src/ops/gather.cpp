#include "ops/gather.h"

#include <array>

#include "expr/index.h"
#include "ops/elementwise.h"
#include "ops/precision.h"
#include "ops/reduction.h"

namespace tw::ops {
namespace {

/// The sizes of the first `count` axes, which `table` and `indices` share.
Shape shared_batch(Value table, Value indices, int64_t count, int most) {
  if (count < 0 || count > most) {
    reject(table.builder(),
           cat(table.type(), " and ", indices.type(), " cannot share ", count, " batch axes"));
  }
  return same_shape(table.builder(), sublist(table.shape(), 0, count),
                    sublist(indices.shape(), 0, count));
}

/// How many subscripts the last axis of `indices` holds.
int subscript_count(Value table, Value indices, int64_t batch_axes) {
  expect_integer(indices, "the indices");
  expect_min_rank(indices, 1, "the indices");
  const int64_t count = table.builder().static_size(indices.dim(-1), "the indices' last size");
  if (count > table.rank() - batch_axes) {
    reject(table.builder(), cat(count, " subscripts are too many for ", table.type()));
  }
  return static_cast<int>(count);
}

/// The subscripts that `indices[at..., :]` holds, for axes of these `extents`.
Indices read_subscripts(Value indices, const Indices& at, const Shape& extents,
                        NegativeIndices negative) {
  Indices subscripts;
  for (size_t k = 0; k < extents.size(); ++k) {
    subscripts.push_back(read_index(indices, joined(at, {k}), extents[k], negative));
  }
  return subscripts;
}

void expect_element_indices(Value table, Value indices, int axis) {
  expect_integer(indices, "the indices");
  expect_rank(indices, table.rank(), "the indices");
  for (int k = 0; k < table.rank(); ++k) {
    if (k == axis) continue;
    table.builder().require(le(indices.dim(k), table.dim(k)),
                            cat("the indices ", indices.shape(), " overhang ", table.shape()));
  }
}

/// The library's scatters, in the order of the Reducers.
constexpr std::array kScatterFunctions = {"scatter", "scatter_sum", "scatter_product",
                                          "scatter_min", "scatter_max"};

}  // namespace

Expr read_index(Value indices, const Indices& at, Expr extent, NegativeIndices negative) {
  const bool wraps = negative == NegativeIndices::FromEnd;
  const Expr index = checked_index(indices(at), wraps ? -extent : Expr(0), extent,
                                   linearize(at, indices.shape()), indices.builder().origin());
  return wraps ? select(lt(index, 0), index + extent, index) : index;
}

Expr index_bound(Value indices) {
  expect_integer(indices, "the indices");
  const Value greatest = reduce(Reducer::Max, indices, all_axes(indices.rank()), false);
  const Value bound = map(
      greatest, [](Expr index) { return clamp(cast(DType::I64, index), -1, kMaxTensorBytes) + 1; });
  return indices.builder().sizes(bound)[0];
}

Value gather(Value table, Value indices, int64_t axis, NegativeIndices negative,
             int64_t batch_axes) {
  expect_integer(indices, "the indices");
  const int k = axis_of(table, axis);
  const Shape batch = shared_batch(table, indices, batch_axes, std::min(k, indices.rank()));
  const Shape picks = sublist(indices.shape(), batch_axes);
  const Shape outer = joined(batch, sublist(table.shape(), batch_axes, k));
  const size_t inner_begin = k + picks.size();
  return table.builder().compute(
      joined(outer, picks, sublist(table.shape(), k + 1)), [&](const Indices& i) {
        const Indices at = joined(sublist(i, 0, batch_axes), sublist(i, k, inner_begin));
        const Expr row = read_index(indices, at, table.dim(k), negative);
        return table(joined(sublist(i, 0, k), {row}, sublist(i, inner_begin)));
      });
}

Value gather_nd(Value table, Value indices, NegativeIndices negative, int64_t batch_axes) {
  const int count = subscript_count(table, indices, batch_axes);
  const int outer_rank = indices.rank() - 1;
  const Shape batch = shared_batch(table, indices, batch_axes, outer_rank);
  const Shape extents = sublist(table.shape(), batch_axes, batch_axes + count);
  const Shape shape = joined(batch, sublist(indices.shape(), batch_axes, outer_rank),
                             sublist(table.shape(), batch_axes + count));
  return table.builder().compute(shape, [&](const Indices& i) {
    const Indices picked = read_subscripts(indices, sublist(i, 0, outer_rank), extents, negative);
    return table(joined(sublist(i, 0, batch_axes), picked, sublist(i, outer_rank)));
  });
}

Value gather_elements(Value table, Value indices, int64_t axis, NegativeIndices negative) {
  const int k = axis_of(table, axis);
  expect_element_indices(table, indices, k);
  return table.builder().compute(indices.shape(), [&](const Indices& i) {
    return table(replaced(i, k, read_index(indices, i, table.dim(k), negative)));
  });
}

Value scatter_rows(Value target, Value rows, Value updates, Reducer reducer) {
  expect_same_dtype(target, updates);
  const DType dtype = target.dtype();
  if (reducer != Reducer::None) {
    if (dtype == DType::Bool) {
      reducer = reducer == Reducer::Sum ? Reducer::Max : reducer;
    } else {
      expect_number(target, "the target");
    }
    target = in_working_type(target);
    updates = in_working_type(updates);
  }
  const LibraryCall call = {.function = kScatterFunctions[static_cast<int>(reducer)]};
  return cast(dtype, target.builder().add(call, {target, rows, updates}, {target.type()})[0]);
}

Value scatter_nd(Value target, Value indices, Value updates, Reducer reducer,
                 NegativeIndices negative) {
  Builder& builder = target.builder();
  const int count = subscript_count(target, indices, 0);
  const Shape outer = erased(indices.shape(), indices.rank() - 1);
  const Shape extents = sublist(target.shape(), 0, count);
  same_shape(builder, updates.shape(), joined(outer, sublist(target.shape(), count)));
  const Value rows = builder.compute(outer, [&](const Indices& i) {
    return cast(DType::I64, linearize(read_subscripts(indices, i, extents, negative), extents));
  });
  return scatter_rows(target, rows, updates, reducer);
}

Value scatter_elements(Value target, Value indices, Value updates, int64_t axis, Reducer reducer,
                       NegativeIndices negative) {
  const int k = axis_of(target, axis);
  expect_element_indices(target, indices, k);
  same_shape(target.builder(), updates.shape(), indices.shape());
  const Value rows = target.builder().compute(indices.shape(), [&](const Indices& i) {
    const Indices at = replaced(i, k, read_index(indices, i, target.dim(k), negative));
    return cast(DType::I64, linearize(at, target.shape()));
  });
  return scatter_rows(target, rows, updates, reducer);
}

Value invert_permutation(Value x) {
  expect_rank(x, 1, "the permutation");
  expect_integer(x, "the permutation");
  const Value positions =
      x.builder().compute(x.shape(), [&](const Indices& i) { return cast(x.dtype(), i[0]); });
  return scatter_elements(positions, x, positions, 0, Reducer::None, NegativeIndices::Refuse);
}

Value one_hot(Value indices, Expr depth, int64_t axis, Expr on, Expr off,
              NegativeIndices negative) {
  Builder& builder = indices.builder();
  expect_integer(indices, "the indices");
  expect_sizes(builder, {depth});
  if (on.dtype() != off.dtype()) {
    reject(builder,
           cat("the on and off values differ in type: ", on.dtype(), " and ", off.dtype()));
  }
  const int k = normalize_axis(builder, axis, indices.rank() + 1);
  const DType compared = indices.dtype() == DType::I32 ? DType::I32 : DType::I64;
  return builder.compute(inserted(indices.shape(), k, depth), [&](const Indices& i) {
    const Expr index = cast(compared, indices(erased(i, k)));
    Expr is_on = eq(index, cast(compared, i[k]));
    if (negative == NegativeIndices::FromEnd) {
      is_on = is_on | eq(index, cast(compared, i[k] - depth));
    }
    return select(is_on, on, off);
  });
}

Value reverse_sequence(Value x, Value lengths, int64_t batch_axis, int64_t time_axis) {
  const int batch = axis_of(x, batch_axis);
  const int time = axis_of(x, time_axis);
  if (batch == time) reject(x.builder(), "the batch axis is also the time axis");
  expect_integer(lengths, "the lengths");
  same_shape(x.builder(), lengths.shape(), {x.dim(batch)});
  return x.builder().compute(x.shape(), [&](const Indices& i) {
    const Expr length = read_index(lengths, {i[batch]}, x.dim(time) + 1, NegativeIndices::Refuse);
    return x(replaced(i, time, select(lt(i[time], length), length - 1 - i[time], i[time])));
  });
}

}  // namespace tw::ops
