// Segments, and sparse tensors as lists of subscripts and values. All are gathers and scatters.

#include <limits>

#include "expr/index.h"
#include "import/tensorflow/operators/families.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/search.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::tf {
namespace {

constexpr ops::NegativeIndices kNoNegatives = ops::NegativeIndices::Refuse;

/// Combines the slices of `data` that have one id into a slice that starts as `initial`.
/// Slices with a negative id are dropped.
Value reduce_segments(Reducer reducer, Value data, Value ids, Expr segments, Expr initial) {
  Builder& builder = data.builder();
  ops::expect_integer(ids, "the segment ids");
  ops::same_shape(builder, ids.shape(), ops::sublist(data.shape(), 0, ids.rank()));
  const Shape shape = ops::joined({segments}, ops::sublist(data.shape(), ids.rank()));
  return ops::scatter_rows(ops::fill(builder, shape, initial), ops::cast(DType::I64, ids), data,
                           reducer);
}

/// What TensorFlow leaves in an empty unsorted segment: the identity, but a finite one.
Expr finite_identity(Reducer reducer, DType dtype) {
  if (!is_float(dtype) || reducer == Reducer::Sum || reducer == Reducer::Product) {
    return identity_of(reducer, dtype);
  }
  double largest = std::numeric_limits<double>::max();
  if (dtype == DType::F32) largest = std::numeric_limits<float>::max();
  if (dtype == DType::BF16) largest = 0x1.FEp127;
  if (dtype == DType::F16) largest = 0x1.FFCp15;
  return constant(dtype, reducer == Reducer::Min ? largest : -largest);
}

template <Reducer kReducer>
Value unsorted_segment(OpContext& op) {
  const Value data = op.input(0);
  ops::expect_number(data, "the data");
  return reduce_segments(kReducer, data, op.input(1), size_input(op, 2),
                         finite_identity(kReducer, data.dtype()));
}

/// Reduces segments given by a vector of ids, none negative. `finish` gets each result's element
/// and the length of its segment, both in the data's type.
Value sorted_segments(Reducer reducer, Value data, Value ids, Expr segments,
                      Expr (*finish)(Expr, Expr)) {
  Builder& builder = data.builder();
  ops::expect_number(data, "the data");
  ops::expect_rank(ids, 1, "the segment ids");
  ops::expect_integer(ids, "the segment ids");
  const Value rows = builder.compute(ids.shape(), [&](const Indices& i) {
    return cast(DType::I64, ops::read_index(ids, i, segments, kNoNegatives));
  });
  const Value totals =
      reduce_segments(reducer, data, rows, segments, identity_of(reducer, data.dtype()));
  const Value ones = ops::fill(builder, ids.shape(), int_constant(DType::I64, 1));
  const Value lengths =
      reduce_segments(Reducer::Sum, ones, rows, segments, ops::zero_of(DType::I64));
  return builder.compute(totals.shape(), [&](const Indices& i) {
    return finish(totals(i), cast(data.dtype(), lengths(i[0])));
  });
}

Expr as_it_is(Expr total, Expr /*length*/) { return total; }
Expr zero_if_empty(Expr total, Expr length) { return select(eq(length, 0), 0, total); }
Expr over_length(Expr total, Expr length) { return total / max(length, 1); }
Expr over_root_of_length(Expr total, Expr length) { return total / sqrt(max(length, 1)); }

template <Reducer kReducer, Expr (*kFinish)(Expr, Expr)>
Value segment(OpContext& op) {
  return sorted_segments(kReducer, op.input(0), op.input(1), ops::index_bound(op.input(1)),
                         kFinish);
}

template <Expr (*kFinish)(Expr, Expr)>
Value sparse_segment(OpContext& op) {
  op.ignore_attrs({"sparse_gradient"});
  if (!op.op().starts_with("SparseSegmentSum")) ops::expect_float(op.input(0), "the data");
  const Value picked = ops::gather(op.input(0), op.input(1), 0, kNoNegatives);
  const Expr segments =
      op.op().ends_with("WithNumSegments") ? size_input(op, 3) : ops::index_bound(op.input(2));
  return sorted_segments(Reducer::Sum, picked, op.input(2), segments, kFinish);
}

/// Adds each weight, or 1 if there are none, to the bin of its value, in each row if there are
/// rows.
Value bincount(OpContext& op) {
  Builder& builder = op.builder();
  const bool is_dense = op.op() == "DenseBincount";
  const Value values = op.input(0);
  const Expr bins = size_input(op, 1);
  const bool by_row = is_dense && values.rank() == 2;
  const bool is_binary = op.bool_attr("binary_output", false);
  Value weights = op.input(2);
  ops::expect_integer(values, "the values");
  ops::expect_number(weights, "the weights");
  if (is_binary || product(weights.shape()) == 0) {
    weights = ops::fill(builder, values.shape(), constant(weights.dtype(), 1));
  }
  ops::same_shape(builder, weights.shape(), values.shape());
  const Value rows = builder.compute(values.shape(), [&](const Indices& i) {
    const Expr bin = ops::read_index(values, i, INT64_MAX / 2, kNoNegatives);
    return cast(DType::I64, select(lt(bin, bins), by_row ? i[0] * bins + bin : bin, -1));
  });
  const Shape shape = by_row ? Shape{values.dim(0), bins} : Shape{bins};
  return ops::scatter_rows(ops::fill(builder, shape, ops::zero_of(weights.dtype())), rows, weights,
                           is_binary ? Reducer::None : Reducer::Sum);
}

/// Checks a sparse tensor's subscripts, [entries, rank], and gives the number of entries.
Expr entry_count(Value subscripts, const Shape& dense_shape) {
  ops::expect_dtype(subscripts, DType::I64, "the indices");
  ops::expect_rank(subscripts, 2, "the indices");
  subscripts.builder().same_size(subscripts.dim(1), dense_shape.size(),
                                 cat("the indices do not fit the dense shape ", dense_shape));
  return subscripts.dim(0);
}

/// Where an entry lies in the dense tensor.
Expr dense_position(Value subscripts, Expr entry, const Shape& dense_shape) {
  Indices at;
  for (size_t k = 0; k < dense_shape.size(); ++k) {
    at.push_back(ops::read_index(subscripts, {entry, k}, dense_shape[k], kNoNegatives));
  }
  return linearize(at, dense_shape);
}

Value sparse_to_dense(OpContext& op) {
  op.ignore_attrs({"validate_indices"});  // It only refuses entries that are out of order.
  Value subscripts = op.input(0);
  while (subscripts.rank() < 2) subscripts = ops::unsqueeze(subscripts, {-1});
  const Shape shape = sizes_input(op, 1);
  const Expr count = entry_count(ops::cast(DType::I64, subscripts), shape);
  const Value target =
      ops::fill(op.builder(), shape, ops::only_element(op.input(3), "the default value"));
  return ops::scatter_nd(target, subscripts, ops::broadcast_to(op.input(2), {count}), Reducer::None,
                         kNoNegatives);
}

void sparse_reshape(OpContext& op) {
  const Value subscripts = op.input(0);
  const Shape from = sizes_input(op, 1);
  const Shape to = ops::reshaped_sizes(op.builder(), from, sizes_input(op, 2, true));
  const Expr count = entry_count(subscripts, from);
  const Value positions = op.builder().compute({count}, [&](const Indices& i) {
    return cast(DType::I64, dense_position(subscripts, i[0], from));
  });
  std::vector<Value> columns;
  for (size_t k = 0; k < to.size(); ++k) {
    const Expr stride = cast(DType::I64, product(ops::sublist(to, k + 1)));
    columns.push_back(ops::map(
        positions, [&](Expr position) { return position / stride % cast(DType::I64, to[k]); }));
  }
  if (columns.empty()) op.unsupported("a sparse tensor of rank 0");
  op.set_outputs({ops::stack(columns, 1), ops::from_sizes(op.builder(), DType::I64, to)});
}

/// Sets the first two outputs to the entries in ascending order of `keys`, and gives that order.
Value set_sorted_entries(OpContext& op, Value subscripts, Value values, Value keys) {
  ops::same_shape(op.builder(), values.shape(), keys.shape());
  const Value order = ops::top_k(keys, keys.dim(0), 0, false).positions;
  op.set_output(0, ops::gather(subscripts, order, 0, kNoNegatives));
  op.set_output(1, ops::gather(values, order, 0, kNoNegatives));
  return order;
}

void sparse_reorder(OpContext& op) {
  const Shape shape = sizes_input(op, 2);
  const Value keys = op.builder().compute({entry_count(op.input(0), shape)}, [&](const Indices& i) {
    return cast(DType::I64, dense_position(op.input(0), i[0], shape));
  });
  set_sorted_entries(op, op.input(0), op.input(1), keys);
}

/// Appends an entry for each empty row, then sorts all of them by row.
void sparse_fill_empty_rows(OpContext& op) {
  Builder& builder = op.builder();
  const Value subscripts = op.input(0);
  const Shape shape = sizes_input(op, 2);
  const Expr count = entry_count(subscripts, shape);
  if (shape.empty()) op.unsupported("a sparse tensor of rank 0");
  const Value is_empty = ops::scatter_elements(
      ops::fill(builder, {shape[0]}, boolean(true)), ops::take(subscripts, 1, 0),
      ops::fill(builder, {count}, boolean(false)), 0, Reducer::None, kNoNegatives);

  const Value empty_rows = ops::nonzero(is_empty);
  const Value added = ops::pad(empty_rows, {0, 0}, {0, shape.size() - 1});
  const Value defaults =
      ops::fill(builder, {added.dim(0)}, ops::only_element(op.input(3), "the default value"));
  const Value all = ops::concat({subscripts, added}, 0);
  const Value order =
      set_sorted_entries(op, all, ops::concat({op.input(1), defaults}, 0), ops::take(all, 1, 0));
  op.set_output(2, is_empty);
  op.set_output(3, ops::slice_axis(ops::invert_permutation(order), 0, 0, count));
}

Value sparse_dense_mat_mul(OpContext& op) {
  Builder& builder = op.builder();
  const Value subscripts = ops::cast(DType::I64, op.input(0));
  const Value values = op.input(1);
  const Shape shape = sizes_input(op, 2);
  ops::expect_rank(op.input(3), 2, "the dense matrix");
  ops::expect_number(values, "the values");
  ops::same_shape(builder, values.shape(), {entry_count(subscripts, shape)});
  if (shape.size() != 2) ops::reject(builder, cat("the sparse shape ", shape, " is no matrix"));

  const int row_axis = op.bool_attr("adjoint_a", false) ? 1 : 0;
  const Value dense = ops::move_axis(op.input(3), op.bool_attr("adjoint_b", false) ? 1 : 0, 0);
  builder.same_size(shape[1 - row_axis], dense.dim(0), "the inner dimensions differ");
  const Value picked = ops::gather(dense, ops::take(subscripts, 1, 1 - row_axis), 0, kNoNegatives);
  const Value terms = ops::multiply(picked, ops::along_axis(values, 0, 2));
  return sorted_segments(Reducer::Sum, terms, ops::take(subscripts, 1, row_axis), shape[row_axis],
                         as_it_is);
}

}  // namespace

void add_sparse_operators(Registry& registry) {
  static constexpr auto kRows = std::to_array<Simple>({
      {"Bincount", bincount},
      {"DenseBincount", bincount},
      {"SegmentMax", segment<Reducer::Max, zero_if_empty>},
      {"SegmentMean", segment<Reducer::Sum, over_length>},
      {"SegmentMin", segment<Reducer::Min, zero_if_empty>},
      {"SegmentProd", segment<Reducer::Product, as_it_is>},
      {"SegmentSum", segment<Reducer::Sum, as_it_is>},
      {"SparseSegmentMean", sparse_segment<over_length>},
      {"SparseSegmentMeanWithNumSegments", sparse_segment<over_length>},
      {"SparseSegmentSqrtN", sparse_segment<over_root_of_length>},
      {"SparseSegmentSqrtNWithNumSegments", sparse_segment<over_root_of_length>},
      {"SparseSegmentSum", sparse_segment<as_it_is>},
      {"SparseSegmentSumWithNumSegments", sparse_segment<as_it_is>},
      {"SparseTensorDenseMatMul", sparse_dense_mat_mul},
      {"SparseToDense", sparse_to_dense},
      {"UnsortedSegmentMax", unsorted_segment<Reducer::Max>},
      {"UnsortedSegmentMin", unsorted_segment<Reducer::Min>},
      {"UnsortedSegmentProd", unsorted_segment<Reducer::Product>},
      {"UnsortedSegmentSum", unsorted_segment<Reducer::Sum>},
  });
  add_rows(registry, kRows);
  registry.add("SparseFillEmptyRows", sparse_fill_empty_rows);
  registry.add("SparseReorder", sparse_reorder);
  registry.add("SparseReshape", sparse_reshape);
}

}  // namespace tw::tf
