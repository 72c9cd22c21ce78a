// Ragged tensors: flat values, and for each ragged axis the `splits` at which its rows start and
// end.

#include "expr/index.h"
#include "import/tensorflow/operators/families.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/ragged.h"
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
      nested_splits.push_back(ops::as_splits(partition));
      rows = ops::index_bound(partition) - 1;
    } else if (form == "VALUE_ROWIDS" && rows.defined()) {
      nested_splits.push_back(ops::splits_of_rows(partition, rows, "the ragged tensor"));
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
  const ops::DenseLayout layout = ops::lay_out(read_partitions(op), values.dim(0));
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
  for (Value& splits : nested_splits) splits = ops::as_splits(splits);
  const Value values = op.input(op.input_count() - 1);
  ops::expect_min_rank(values, 1, "the values");
  // The values' further axes are ragged ones whose rows are all alike.
  Expr count = values.dim(0);
  for (int axis = 1; axis < values.rank(); ++axis) {
    nested_splits.push_back(ops::uniform_splits(op.builder(), count, values.dim(axis)));
    count = count * values.dim(axis);
  }
  const ops::DenseLayout layout = ops::lay_out(nested_splits, count);
  const Shape shape =
      ops::joined(ops::sublist(layout.shape, 0, op.input_count()), ops::sublist(values.shape(), 1));
  op.set_outputs({ops::stack(layout.subscripts, 1), ops::reshape(values, {count}),
                  ops::from_sizes(op.builder(), DType::I64, shape)});
}

/// The splits of rows with these lengths, and each item's row and position within it.
struct Rows {
  Value splits;
  Value of_item;
  Value position;
};

Rows rows_with_lengths(Value lengths) {
  Builder& builder = lengths.builder();
  const Value splits = ops::splits_of_lengths(lengths);
  const Expr count = builder.sizes(ops::take(splits, 0, -1))[0];
  const Value rows = ops::rows_of_splits(splits, count);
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
  const Value values = op.input(op.input_count() - 2);
  const Value indices = op.input(op.input_count() - 1);
  ops::expect_min_rank(values, 1, "the values");
  ops::expect_min_rank(indices, 1, "the indices");
  for (const Value splits : nested_splits) ops::expect_rank(splits, 1, "the row splits");
  const DType dtype = nested_splits[0].dtype();
  std::vector<Value> outputs;
  for (int axis = 1; axis < indices.rank(); ++axis) {
    const Expr rows = product(ops::sublist(indices.shape(), 0, axis));
    outputs.push_back(ops::cast(dtype, ops::uniform_splits(op.builder(), rows, indices.dim(axis))));
  }
  Value chosen = ops::reshape(indices, {product(indices.shape())});
  for (size_t level = 0; level < nested_splits.size(); ++level) {
    const Value splits = ops::as_splits(nested_splits[level]);
    const Expr count =
        level + 1 < nested_splits.size() ? nested_splits[level + 1].dim(0) - 1 : values.dim(0);
    const Rows rows = rows_with_lengths(picked(ops::row_lengths(splits, count, true), chosen));
    outputs.push_back(ops::cast(dtype, rows.splits));
    chosen = ops::add(picked(picked(splits, chosen), rows.of_item), rows.position);
  }
  outputs.push_back(picked(values, chosen));
  op.set_outputs(outputs);
}

Value ragged_bincount(OpContext& op) {
  ops::expect_rank(op.input(1), 1, "the values");
  const Value rows = ops::rows_of_splits(op.input(0), op.input(1).dim(0));
  return count_in_bins(op, op.input(1), rows, op.input(0).dim(0) - 1);
}

void ragged_fill_empty_rows(OpContext& op) {
  Builder& builder = op.builder();
  const Value given_rows = op.input(0);
  const Value values = op.input(1);
  ops::expect_dtype(given_rows, DType::I64, "the row numbers");
  const Value splits = ops::splits_of_rows(given_rows, size_input(op, 2), "the ragged tensor");
  (void)ops::same_shape(builder, values.shape(), given_rows.shape());
  const Value lengths = ops::row_lengths(splits, values.dim(0));
  const Rows rows = rows_with_lengths(ops::map(lengths, [](Expr n) { return max(n, 1); }));
  const Value places = ops::add(counting(builder, values.dim(0)),
                                picked(ops::subtract(rows.splits, splits), given_rows));
  const Value defaults =
      ops::fill(builder, rows.of_item.shape(), ops::only_element(op.input(3), "the default"));
  op.set_outputs({rows.of_item, ops::scatter_rows(defaults, places, values, Reducer::None),
                  ops::map(lengths, [](Expr n) { return eq(n, 0); }), places});
}

}  // namespace

void add_ragged_operators(Registry& registry) {
  static constexpr auto kRows = std::to_array<Simple>({
      {"RaggedBincount", ragged_bincount},
      {"RaggedTensorToTensor", ragged_to_tensor},
  });
  add_rows(registry, kRows);
  registry.add(
      "RaggedFillEmptyRows", ragged_fill_empty_rows,
      {"output_value_rowids", "output_values", "empty_row_indicator", "reverse_index_map"});
  registry.add("RaggedGather", ragged_gather,
               {"output_nested_splits*OUTPUT_RAGGED_RANK", "output_dense_values"});
  registry.add("RaggedRange", ragged_range, {"rt_nested_splits", "rt_dense_values"});
  registry.add("RaggedTensorToSparse", ragged_to_sparse,
               {"sparse_indices", "sparse_values", "sparse_dense_shape"});
}

}  // namespace tw::tf
