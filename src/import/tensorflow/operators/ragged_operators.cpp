// Ragged tensors: flat values, and for each ragged axis the `splits` at which its rows start and
// end.

#include "expr/index.h"
#include "import/tensorflow/operators/families.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/reduction.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::tf {
namespace {

Value picked(Value table, Value rows) {
  return ops::gather(table, rows, 0, ops::NegativeIndices::Refuse);
}

Value counting(Builder& builder, Expr count) {
  return builder.compute({count}, [](const Indices& i) { return cast(DType::I64, i[0]); });
}

Value splits_of_lengths(Value lengths) {
  return ops::cumulative(Reducer::Sum, ops::pad(lengths, {1}, {0}), 0, false, false);
}

/// How often each number below `bound` occurs in a vector.
Value occurrences(Value numbers, Expr bound) {
  Builder& builder = numbers.builder();
  return ops::scatter_elements(ops::zeros(builder, DType::I64, {bound}), numbers,
                               ops::fill(builder, numbers.shape(), int_constant(DType::I64, 1)), 0,
                               Reducer::Sum, ops::NegativeIndices::Refuse);
}

Value checked_splits(Value splits) {
  ops::expect_rank(splits, 1, "the row splits");
  ops::expect_integer(splits, "the row splits");
  splits.builder().require(gt(splits.dim(0), 0), "the row splits are empty");
  return ops::cast(DType::I64, splits);
}

/// The row of each of `count` items: the number of rows that end at or before it.
Value rows_of_items(Value splits, Expr count) {
  const Value ends = ops::slice_axis(splits, 0, 1, splits.dim(0) - 1);
  const Value passed = ops::cumulative(Reducer::Sum, occurrences(ends, count + 1), 0, false, false);
  return ops::slice_axis(passed, 0, 0, count);
}

/// For each axis, the subscript of each of `count` values, and the size that holds every row.
struct DenseLayout {
  std::vector<Value> subscripts;
  Shape shape;
};

DenseLayout lay_out(const std::vector<Value>& nested_splits, Expr count) {
  Builder& builder = nested_splits[0].builder();
  DenseLayout layout = {{counting(builder, nested_splits[0].dim(0) - 1)},
                        {nested_splits[0].dim(0) - 1}};
  for (size_t level = 0; level < nested_splits.size(); ++level) {
    const Value splits = nested_splits[level];
    const Expr items =
        level + 1 < nested_splits.size() ? nested_splits[level + 1].dim(0) - 1 : count;
    const Value rows = rows_of_items(splits, items);
    for (Value& subscript : layout.subscripts) subscript = picked(subscript, rows);
    layout.subscripts.push_back(ops::subtract(counting(builder, items), picked(splits, rows)));
    layout.shape.push_back(ops::index_bound(layout.subscripts.back()));
  }
  return layout;
}

/// The row partitions of RaggedTensorToTensor, which come in several forms, as splits.
std::vector<Value> read_partitions(OpContext& op) {
  std::vector<Value> nested_splits;
  Expr rows;
  int input = 3;
  for (const std::string& form : op.strings_attr("row_partition_types")) {
    const Value partition = op.input(input++);
    if (form == "FIRST_DIM_SIZE" && input == 4) {
      rows = size_input(op, 3);
    } else if (form == "ROW_SPLITS") {
      nested_splits.push_back(checked_splits(partition));
      rows = ops::index_bound(partition) - 1;
    } else if (form == "VALUE_ROWIDS" && rows.defined()) {
      nested_splits.push_back(splits_of_lengths(occurrences(partition, rows)));
      rows = partition.dim(0);
    } else {
      op.unsupported(cat("the row partition ", quote(form), " in this place"));
    }
  }
  if (nested_splits.empty()) ops::reject(op.builder(), "it has no row partition");
  return nested_splits;
}

Value ragged_to_tensor(OpContext& op) {
  Builder& builder = op.builder();
  op.ignore_attrs({"num_row_partition_tensors"});
  const Value values = op.input(1);
  ops::expect_min_rank(values, 1, "the values");
  const DenseLayout layout = lay_out(read_partitions(op), values.dim(0));
  Shape outer = layout.shape;
  const Shape inner = ops::sublist(values.shape(), 1);
  if (op.input(0).rank() > 0) {
    const Shape asked = sizes_input(op, 0, true);
    if (asked.size() != outer.size() + inner.size()) {
      ops::reject(builder, cat("the shape ", asked, " has the wrong rank"));
    }
    for (size_t k = 0; k < outer.size(); ++k)
      outer[k] = select(lt(asked[k], 0), outer[k], asked[k]);
    for (size_t k = 0; k < inner.size(); ++k) {
      const Expr size = asked[outer.size() + k];
      builder.require(lt(size, 0) | eq(size, inner[k]), "the shape resizes a uniform axis");
    }
  }
  const Value rows = ops::map(layout.subscripts, [&](std::span<const Expr> subscripts) {
    Indices at;
    Expr fits = boolean(true);
    for (const Expr subscript : subscripts) {
      fits = fits & lt(cast(DType::Index, subscript), outer[at.size()]);
      at.push_back(cast(DType::Index, subscript));
    }
    return cast(DType::I64, select(fits, linearize(at, outer), -1));
  });
  const Value target = ops::broadcast_to(op.input(2), ops::joined(outer, inner));
  return ops::scatter_rows(target, rows, values, Reducer::None);
}

void ragged_to_sparse(OpContext& op) {
  op.ignore_attrs({"RAGGED_RANK"});
  std::vector<Value> nested_splits = input_list(op, 0, 1);
  for (Value& splits : nested_splits) splits = checked_splits(splits);
  const Value values = op.input(op.input_count() - 1);
  if (values.rank() != 1) op.unsupported("values that are not a vector");
  const DenseLayout layout = lay_out(nested_splits, values.dim(0));
  op.set_outputs({ops::stack(layout.subscripts, 1), values,
                  ops::from_sizes(op.builder(), DType::I64, layout.shape)});
}

/// The splits of rows with these lengths, and each item's row and position within it.
struct Rows {
  Value splits;
  Value of_item;
  Value position;
};

Rows rows_with_lengths(Value lengths) {
  Builder& builder = lengths.builder();
  const Value splits = splits_of_lengths(lengths);
  const Expr count = builder.sizes(ops::take(splits, 0, -1))[0];
  const Value rows = rows_of_items(splits, count);
  return {splits, rows, ops::subtract(counting(builder, count), picked(splits, rows))};
}

void ragged_range(OpContext& op) {
  const DType dtype = op.input(0).dtype();
  ops::expect_number(op.input(0), "the starts");
  const Value distances = ops::subtract(op.input(1), op.input(0));
  Value lengths = ops::map_division(distances, op.input(2), [](Expr distance, Expr step) {
    return cast(DType::I64, max(-ops::floor_div(-distance, step), 0));
  });
  if (lengths.rank() == 0) lengths = ops::unsqueeze(lengths, {0});
  const Rows rows = rows_with_lengths(lengths);
  const Value starts = picked(ops::broadcast_to(op.input(0), lengths.shape()), rows.of_item);
  const Value steps = picked(ops::broadcast_to(op.input(2), lengths.shape()), rows.of_item);
  op.set_output(0, ops::cast(op.type_attr("Tsplits", DType::I64), rows.splits));
  op.set_output(1, ops::add(starts, ops::multiply(ops::cast(dtype, rows.position), steps)));
}

void ragged_gather(OpContext& op) {
  op.ignore_attrs({"PARAMS_RAGGED_RANK", "OUTPUT_RAGGED_RANK"});
  const std::vector<Value> nested_splits = input_list(op, 0, 2);
  Value chosen = op.input(op.input_count() - 1);
  if (chosen.rank() != 1) op.unsupported("indices that are not a vector");
  std::vector<Value> outputs;
  for (const Value given : nested_splits) {
    const Value splits = checked_splits(given);
    const Value starts = picked(splits, chosen);
    const Value ends = picked(ops::slice_axis(splits, 0, 1, splits.dim(0) - 1), chosen);
    const Rows rows = rows_with_lengths(ops::subtract(ends, starts));
    outputs.push_back(ops::cast(given.dtype(), rows.splits));
    chosen = ops::add(picked(starts, rows.of_item), rows.position);
  }
  outputs.push_back(picked(op.input(op.input_count() - 2), chosen));
  op.set_outputs(outputs);
}

Value ragged_bincount(OpContext& op) {
  const Value splits = checked_splits(op.input(0));
  ops::expect_rank(op.input(1), 1, "the values");
  return count_in_bins(op, op.input(1), rows_of_items(splits, op.input(1).dim(0)),
                       splits.dim(0) - 1);
}

}  // namespace

void add_ragged_operators(Registry& registry) {
  static constexpr auto kRows = std::to_array<Simple>({
      {"RaggedBincount", ragged_bincount},
      {"RaggedTensorToTensor", ragged_to_tensor},
  });
  add_rows(registry, kRows);
  registry.add("RaggedGather", ragged_gather,
               {"output_nested_splits*OUTPUT_RAGGED_RANK", "output_dense_values"});
  registry.add("RaggedRange", ragged_range, {"rt_nested_splits", "rt_dense_values"});
  registry.add("RaggedTensorToSparse", ragged_to_sparse,
               {"sparse_indices", "sparse_values", "sparse_dense_shape"});
}

}  // namespace tw::tf
