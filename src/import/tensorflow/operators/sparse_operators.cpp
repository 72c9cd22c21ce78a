// Segments, and sparse tensors as lists of subscripts and values. All are gathers and scatters.

#include <limits>

#include "expr/index.h"
#include "graph/copies.h"
#include "import/tensorflow/operators/families.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/reduction.h"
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

/// One more than the greatest id. That is known beforehand where every row has been filled.
Expr segment_count(Value ids) {
  if (ids.rank() != 1 || !is_integer(ids.dtype())) return ops::index_bound(ids);
  const Graph& graph = ids.builder().graph();
  const Indices at = vars_over(ids.shape());
  const Expr source = copied_from(graph, ids(at), Narrowing::IsCopy);
  const Node& node = graph.producer(source.id());
  const auto* call = node.as<LibraryCall>();
  const bool are_filled_rows = call != nullptr && call->function == "fill_empty_rows" &&
                               source == graph.element(node.outputs[1], at) &&
                               graph.type(source.id()).shape == ids.shape();
  return are_filled_rows ? graph.type(node.outputs[2]).shape[0] : ops::index_bound(ids);
}

template <Reducer kReducer, Expr (*kFinish)(Expr, Expr)>
Value segment(OpContext& op) {
  return sorted_segments(kReducer, op.input(0), op.input(1), segment_count(op.input(1)), kFinish);
}

template <Expr (*kFinish)(Expr, Expr)>
Value sparse_segment(OpContext& op) {
  op.ignore_attrs({"sparse_gradient"});
  if (!op.op().starts_with("SparseSegmentSum")) ops::expect_float(op.input(0), "the data");
  const Value picked = ops::gather(op.input(0), op.input(1), 0, kNoNegatives);
  const Expr segments =
      op.op().ends_with("WithNumSegments") ? size_input(op, 3) : segment_count(op.input(2));
  return sorted_segments(Reducer::Sum, picked, op.input(2), segments, kFinish);
}

Value in_one_row_of_bins(OpContext& op, Value values) {
  return ops::squeeze(count_in_bins(op, values, ops::scalar(op.builder(), DType::I64, 0), 1), {0});
}

Value dense_bincount(OpContext& op) {
  const Value values = op.input(0);
  if (values.rank() != 2) return in_one_row_of_bins(op, values);
  const Value rows = op.builder().compute({values.dim(0), 1},
                                          [](const Indices& i) { return cast(DType::I64, i[0]); });
  return count_in_bins(op, values, rows, values.dim(0));
}

Value sparse_bincount(OpContext& op) {
  const Shape shape = sizes_input(op, 2);
  if (shape.size() < 2) return in_one_row_of_bins(op, op.input(1));
  return count_in_bins(op, op.input(1), ops::take(op.input(0), 1, 0), shape[0]);
}

/// Checks a sparse tensor's subscripts, [entries, rank], and gives the number of entries.
Expr entry_count(Value subscripts, const Shape& dense_shape) {
  ops::expect_dtype(subscripts, DType::I64, "the indices");
  ops::expect_rank(subscripts, 2, "the indices");
  subscripts.builder().same_size(subscripts.dim(1), dense_shape.size(),
                                 cat("the indices do not fit the dense shape ", dense_shape));
  return subscripts.dim(0);
}

/// Where each entry lies in the dense tensor.
Value dense_positions(Value subscripts, const Shape& dense_shape) {
  return subscripts.builder().compute(
      {entry_count(subscripts, dense_shape)}, [&](const Indices& i) {
        Indices at;
        for (size_t k = 0; k < dense_shape.size(); ++k) {
          at.push_back(ops::read_index(subscripts, {i[0], k}, dense_shape[k], kNoNegatives));
        }
        return cast(DType::I64, linearize(at, dense_shape));
      });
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
  const Shape from = sizes_input(op, 1);
  const Shape to = ops::reshaped_sizes(op.builder(), from, sizes_input(op, 2, true));
  if (to == from) {  // TensorFlow does not look at the subscripts either.
    (void)entry_count(op.input(0), from);
    return op.set_outputs({op.input(0), ops::from_sizes(op.builder(), DType::I64, to)});
  }
  const Value positions = dense_positions(op.input(0), from);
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
  set_sorted_entries(op, op.input(0), op.input(1),
                     dense_positions(op.input(0), sizes_input(op, 2)));
}

void sparse_concat(OpContext& op) {
  Builder& builder = op.builder();
  const int count = op.input_count() / 3;
  Shape shape = sizes_input(op, 2 * count);
  const int axis =
      ops::normalize_axis(builder, op.int_attr("concat_dim"), static_cast<int>(shape.size()));
  shape[axis] = 0;
  std::vector<Value> moved;
  for (int k = 0; k < count; ++k) {
    const Shape own = sizes_input(op, 2 * count + k);
    if (own.size() != shape.size()) ops::reject(builder, "the inputs differ in rank");
    ops::same_shape(builder, ops::erased(own, axis), ops::erased(shape, axis));
    const Shape offset = ops::replaced(Shape(shape.size(), 0), axis, shape[axis]);
    moved.push_back(ops::add(op.input(k), ops::from_sizes(builder, DType::I64, offset)));
    shape[axis] = shape[axis] + own[axis];
  }
  const Value subscripts = ops::concat(moved, 0);
  const Value values = ops::concat(input_list(op, count, op.input_count() - 2 * count), 0);
  set_sorted_entries(op, subscripts, values, dense_positions(subscripts, shape));
  op.set_output(2, ops::from_sizes(builder, DType::I64, shape));
}

void sparse_slice(OpContext& op) {
  const Value start = op.input(3);
  ops::expect_dtype(start, DType::I64, "the start");
  const Value shape =
      ops::map(op.input(2), start, op.input(4),
               [](Expr whole, Expr from, Expr size) { return max(min(whole - from, size), 0); });
  const Value subscripts = ops::subtract(op.input(0), start);
  const Value within =
      ops::map(subscripts, shape, [](Expr at, Expr size) { return ge(at, 0) & lt(at, size); });
  const Value kept = ops::reduce(Reducer::Min, within, {1}, false);
  op.set_outputs({ops::compress(subscripts, kept, 0), ops::compress(op.input(1), kept, 0), shape});
}

/// Combines each entry with the element of a dense tensor, broadcast to the sparse one's shape.
template <Op kOp>
Value sparse_dense_cwise(OpContext& op) {
  const Value dense = ops::broadcast_to(op.input(3), sizes_input(op, 2));
  return ops::binary(kOp, op.input(1), ops::gather_nd(dense, op.input(0), kNoNegatives));
}

Value sparse_dense_add(OpContext& op) {
  ops::same_shape(op.builder(), sizes_input(op, 2), op.input(3).shape());
  return ops::scatter_nd(op.input(3), op.input(0), op.input(1), Reducer::Sum, kNoNegatives);
}

Value sparse_reduce_sum(OpContext& op) {
  Builder& builder = op.builder();
  const Shape from = sizes_input(op, 2);
  const std::vector<bool> reduced =
      ops::axis_mask(builder, static_ints(op, 3, "the axes"), static_cast<int>(from.size()));
  const bool keep_dims = op.bool_attr("keep_dims", false);
  Shape shape;
  const Value cells = builder.compute({entry_count(op.input(0), from)}, [&](const Indices& i) {
    Indices at;
    for (size_t k = 0; k < from.size(); ++k) {
      if (reduced[k] && !keep_dims) continue;
      shape.push_back(reduced[k] ? Expr(1) : from[k]);
      at.push_back(reduced[k] ? Expr(0)
                              : ops::read_index(op.input(0), {i[0], k}, from[k], kNoNegatives));
    }
    return cast(DType::I64, linearize(at, shape));
  });
  const Value values = op.input(1);
  ops::expect_number(values, "the values");
  ops::same_shape(builder, values.shape(), cells.shape());
  return ops::scatter_rows(ops::zeros(builder, values.dtype(), shape), cells, values, Reducer::Sum);
}

/// An added entry is gathered from one past the others.
void sparse_fill_empty_rows(OpContext& op) {
  Builder& builder = op.builder();
  const Value subscripts = op.input(0);
  const Shape shape = sizes_input(op, 2);
  const Expr count = entry_count(subscripts, shape);
  if (shape.empty()) op.unsupported("a sparse tensor of rank 0");
  ops::same_shape(builder, op.input(1).shape(), {count});
  const TensorType filled_type = {DType::I64, {builder.fresh_symbol()}};
  const std::vector<Value> filled =
      builder.add(LibraryCall{.function = "fill_empty_rows"},
                  {ops::from_size(builder, DType::I64, shape[0]), subscripts},
                  {filled_type, filled_type, {DType::Bool, {shape[0]}}, {DType::I64, {count}}});
  const auto gathered = [&](Value x) { return ops::gather(x, filled[0], 0, kNoNegatives); };

  const Value columns =
      ops::pad(ops::slice_axis(subscripts, 1, 1, shape.size() - 1), {0, 0}, {1, 0});
  const Value fallback =
      ops::fill(builder, {1}, ops::only_element(op.input(3), "the default value"));
  op.set_outputs({ops::concat({ops::unsqueeze(filled[1], {1}), gathered(columns)}, 1),
                  gathered(ops::concat({op.input(1), fallback}, 0)), filled[2], filled[3]});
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

/// Of a node that applies `op` to a constant and another tensor, both of one element: those two.
std::optional<std::pair<int64_t, Value>> constant_and_other(Value result, Op op) {
  Builder& builder = result.builder();
  const Node& node = builder.graph().producer(result.id());
  const auto* compute = node.as<Compute>();
  if (compute == nullptr || compute->body.op() != op || compute->reducer != Reducer::None ||
      node.inputs.size() != 2 || compute->body.depth() != load(0, result.dtype(), {}).depth() + 1)
    return std::nullopt;
  for (const int side : {0, 1}) {
    const std::optional<Tensor> known = builder.known_tensor({builder, node.inputs[side]});
    if (known) return std::pair(known->int_at(0), Value(builder, node.inputs[1 - side]));
  }
  return std::nullopt;
}

/// tf.math.bincount clamps a size from the data to a least and a greatest length, often equal ones.
Expr bin_count(OpContext& op, int input) {
  const Value size = op.input(input);
  if (size.rank() != 0 || !is_integer(size.dtype())) return size_input(op, input);
  const auto most = constant_and_other(size, Op::Min);
  const auto least = most ? constant_and_other(most->second, Op::Max) : std::nullopt;
  return least && least->first >= most->first && most->first >= 0 ? Expr(most->first)
                                                                  : size_input(op, input);
}

}  // namespace

Value count_in_bins(OpContext& op, Value values, Value rows, Expr row_count) {
  Builder& builder = op.builder();
  Value weights = op.input(op.input_count() - 1);
  const Expr bins = bin_count(op, op.input_count() - 2);
  const bool is_binary = op.bool_attr("binary_output", false);
  ops::expect_integer(values, "the values");
  ops::expect_integer(rows, "the rows");
  ops::expect_number(weights, "the weights");
  if (is_binary || product(weights.shape()) == 0) {
    weights = ops::fill(builder, values.shape(), constant(weights.dtype(), 1));
  }
  ops::same_shape(builder, weights.shape(), values.shape());
  rows = ops::broadcast_to(rows, values.shape());
  const Value cells = builder.compute(values.shape(), [&](const Indices& i) {
    const Expr row = ops::read_index(rows, i, row_count, kNoNegatives);
    const Expr bin = ops::read_index(values, i, kMaxTensorBytes, kNoNegatives);
    return cast(DType::I64, select(lt(bin, bins), row * bins + bin, -1));
  });
  const Value counts = ops::zeros(builder, weights.dtype(), {row_count, bins});
  return ops::scatter_rows(counts, cells, weights, is_binary ? Reducer::None : Reducer::Sum);
}

void add_sparse_operators(Registry& registry) {
  static constexpr auto kRows = std::to_array<Simple>({
      {"Bincount", [](OpContext& op) { return in_one_row_of_bins(op, op.input(0)); }},
      {"DenseBincount", dense_bincount},
      {"SegmentMax", segment<Reducer::Max, zero_if_empty>},
      {"SegmentMean", segment<Reducer::Sum, over_length>},
      {"SegmentMin", segment<Reducer::Min, zero_if_empty>},
      {"SegmentProd", segment<Reducer::Product, as_it_is>},
      {"SegmentSum", segment<Reducer::Sum, as_it_is>},
      {"SparseBincount", sparse_bincount},
      {"SparseDenseCwiseAdd", sparse_dense_cwise<Op::Add>},
      {"SparseDenseCwiseDiv", sparse_dense_cwise<Op::Div>},
      {"SparseDenseCwiseMul", sparse_dense_cwise<Op::Mul>},
      {"SparseReduceSum", sparse_reduce_sum},
      {"SparseSegmentMean", sparse_segment<over_length>},
      {"SparseSegmentMeanWithNumSegments", sparse_segment<over_length>},
      {"SparseSegmentSqrtN", sparse_segment<over_root_of_length>},
      {"SparseSegmentSqrtNWithNumSegments", sparse_segment<over_root_of_length>},
      {"SparseSegmentSum", sparse_segment<as_it_is>},
      {"SparseSegmentSumWithNumSegments", sparse_segment<as_it_is>},
      {"SparseTensorDenseAdd", sparse_dense_add},
      {"SparseTensorDenseMatMul", sparse_dense_mat_mul},
      {"SparseToDense", sparse_to_dense},
      {"UnsortedSegmentMax", unsorted_segment<Reducer::Max>},
      {"UnsortedSegmentMin", unsorted_segment<Reducer::Min>},
      {"UnsortedSegmentProd", unsorted_segment<Reducer::Product>},
      {"UnsortedSegmentSum", unsorted_segment<Reducer::Sum>},
  });
  add_rows(registry, kRows);
  registry.add("SparseConcat", sparse_concat, {"output_indices", "output_values", "output_shape"});
  registry.add("SparseSlice", sparse_slice, {"output_indices", "output_values", "output_shape"});
  registry.add("SparseFillEmptyRows", sparse_fill_empty_rows,
               {"output_indices", "output_values", "empty_row_indicator", "reverse_index_map"});
  registry.add("SparseReorder", sparse_reorder, {"output_indices", "output_values"});
  registry.add("SparseReshape", sparse_reshape, {"output_indices", "output_shape"});
}

}  // namespace tw::tf
