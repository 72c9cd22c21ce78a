#include "expr/index.h"
#include "import/tensorflow/operators/families.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/search.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::tf {
namespace {

constexpr ops::NegativeIndices kRefuseNegative = ops::NegativeIndices::Refuse;

void expect_bad_indices_to_fail(OpContext& op) {
  op.choice_attr("bad_indices_policy", {"", "DEFAULT", "ERROR"});
}

Value gather_v1(OpContext& op) {
  op.ignore_attrs({"validate_indices"});
  return ops::gather(op.input(0), op.input(1), 0, kRefuseNegative);
}

Value gather_v2(OpContext& op) {
  const int64_t batch_axes = op.int_attr("batch_dims", 0);
  return ops::gather(op.input(0), op.input(1), static_int(op, 2, "the axis"), kRefuseNegative,
                     batch_axes < 0 ? batch_axes + op.input(1).rank() : batch_axes);
}

Value convert_gather_nd(OpContext& op) {
  expect_bad_indices_to_fail(op);
  return ops::gather_nd(op.input(0), op.input(1), kRefuseNegative);
}

Value convert_scatter_nd(OpContext& op) {
  expect_bad_indices_to_fail(op);
  const Value target = ops::zeros(op.builder(), op.input(1).dtype(), sizes_input(op, 2));
  return ops::scatter_nd(target, op.input(0), op.input(1), Reducer::Sum, kRefuseNegative);
}

template <Reducer kReducer>
Value tensor_scatter(OpContext& op) {
  expect_bad_indices_to_fail(op);
  const Value updates =
      op.op() == "TensorScatterSub" ? ops::unary(Op::Neg, op.input(2)) : op.input(2);
  return ops::scatter_nd(op.input(0), op.input(1), updates, kReducer, kRefuseNegative);
}

template <Reducer kReducer>
Value inplace(OpContext& op) {
  const Value updates = op.op() == "InplaceSub" ? ops::unary(Op::Neg, op.input(2)) : op.input(2);
  return ops::scatter_nd(op.input(0), ops::unsqueeze(op.input(1), {-1}), updates, kReducer,
                         kRefuseNegative);
}

Value unravel_index(OpContext& op) {
  const Value positions = op.input(0);
  const Shape shape = sizes_input(op, 1);
  ops::expect_integer(positions, "the indices");
  ops::expect_sizes(op.builder(), shape);
  if (shape.empty()) ops::reject(op.builder(), "the shape has no axes");
  std::vector<Value> subscripts;
  for (size_t k = 0; k < shape.size(); ++k) {
    subscripts.push_back(op.builder().compute(positions.shape(), [&](const Indices& i) {
      const Expr position = ops::read_index(positions, i, product(shape), kRefuseNegative);
      return cast(positions.dtype(), delinearize(position, shape)[k]);
    }));
  }
  return ops::stack(subscripts, 0);
}

Value convert_one_hot(OpContext& op) {
  return ops::one_hot(op.input(0), size_input(op, 1), op.int_attr("axis", -1),
                      ops::only_element(op.input(2), "on_value"),
                      ops::only_element(op.input(3), "off_value"), kRefuseNegative);
}

Value convert_reverse_sequence(OpContext& op) {
  return ops::reverse_sequence(op.input(0), op.input(1), op.int_attr("batch_dim", 0),
                               op.int_attr("seq_dim"));
}

/// `data` as rows, one for each element of `indices`, whose axes it starts with.
Value rows_for(Value indices, Value data) {
  ops::expect_integer(indices, "the indices");
  ops::same_shape(data.builder(), indices.shape(), ops::sublist(data.shape(), 0, indices.rank()));
  return ops::reshape(
      data, ops::joined({product(indices.shape())}, ops::sublist(data.shape(), indices.rank())));
}

void dynamic_partition(OpContext& op) {
  const int64_t count = op.int_attr("num_partitions");
  ops::expect_part_count(op.builder(), count);
  const Value rows = rows_for(op.input(1), op.input(0));
  const Value partitions = ops::reshape(op.input(1), {rows.dim(0)});
  for (int part = 0; part < count; ++part) {
    const Value mask = op.builder().compute(partitions.shape(), [&](const Indices& i) {
      return eq(ops::read_index(partitions, i, count, kRefuseNegative), part);
    });
    op.set_output(part, ops::compress(rows, mask, 0));
  }
}

Value dynamic_stitch(OpContext& op) {
  const int count = op.input_count() / 2;
  if (count == 0 || op.input_count() % 2 != 0) {
    ops::reject(op.builder(), "it needs one list of indices for each tensor");
  }
  std::vector<Value> index_lists;
  std::vector<Value> row_lists;
  for (int k = 0; k < count; ++k) {
    row_lists.push_back(rows_for(op.input(k), op.input(count + k)));
    index_lists.push_back(ops::reshape(op.input(k), {row_lists.back().dim(0), 1}));
  }
  const Value indices = ops::concat(index_lists, 0);
  const Value rows = ops::concat(row_lists, 0);
  const Shape shape = ops::replaced(rows.shape(), 0, ops::index_bound(indices));
  return ops::scatter_nd(ops::zeros(op.builder(), rows.dtype(), shape), indices, rows,
                         Reducer::None, kRefuseNegative);
}

Value matrix_band_part(OpContext& op) {
  const auto limit = [&](int input) {
    ops::expect_integer(op.input(input), "the number of diagonals");
    if (!op.builder().known_sizes(op.input(input))) {
      return cast(DType::Index, ops::only_element(op.input(input), "the number of diagonals"));
    }
    return size_input(op, input, true);
  };
  const Value x = op.input(0);
  ops::expect_min_rank(x, 2, "the input");
  const Expr below = limit(1);
  const Expr above = limit(2);
  return ops::band(x, -select(lt(below, 0), x.dim(-2), below),
                   select(lt(above, 0), x.dim(-1), above));
}

Value diag(OpContext& op) {
  const Value x = op.input(0);
  const Expr zero = ops::zero_element(op.builder(), x.dtype());
  return op.builder().compute(ops::joined(x.shape(), x.shape()), [&](const Indices& i) {
    Expr on_diagonal = boolean(true);
    for (int k = 0; k < x.rank(); ++k) on_diagonal = on_diagonal & eq(i[k], i[x.rank() + k]);
    return select(on_diagonal, x(ops::sublist(i, 0, x.rank())), zero);
  });
}

Value diag_part(OpContext& op) {
  const Value x = op.input(0);
  const Shape shape = ops::same_shape(op.builder(), ops::sublist(x.shape(), 0, x.rank() / 2),
                                      ops::sublist(x.shape(), x.rank() / 2));
  return op.builder().compute(shape, [&](const Indices& i) { return x(ops::joined(i, i)); });
}

/// Where the one diagonal that a Matrix*Diag* node works on starts.
struct DiagonalStart {
  int64_t row = 0;
  int64_t column = 0;
};

DiagonalStart read_diagonal(OpContext& op, int input) {
  if (op.input_count() <= input) return {};
  op.ignore_attrs({"align"});  // It only concerns bands.
  const Dims offsets = static_ints(op, input, "the diagonal's offset");
  if (offsets.empty() || offsets.front() != offsets.back()) op.unsupported("a band of diagonals");
  return {std::max<int64_t>(-offsets[0], 0), std::max<int64_t>(offsets[0], 0)};
}

Expr diagonal_length(const Shape& shape, DiagonalStart start) {
  return max(min(shape[shape.size() - 2] - start.row, shape.back() - start.column), 0);
}

Value with_diagonal(const Shape& shape, Value diagonal, DiagonalStart start,
                    FunctionRef<Expr(const Indices&)> elsewhere) {
  const int rows = static_cast<int>(shape.size()) - 2;
  ops::same_shape(diagonal.builder(), diagonal.shape(),
                  ops::joined(ops::sublist(shape, 0, rows), {diagonal_length(shape, start)}));
  return diagonal.builder().compute(shape, [&](const Indices& i) {
    const Expr position = i[rows] - start.row;
    return guard(eq(position, i.back() - start.column),
                 diagonal(ops::joined(ops::sublist(i, 0, rows), {position})), elsewhere(i));
  });
}

Value matrix_diag(OpContext& op) {
  const Value x = op.input(0);
  ops::expect_min_rank(x, 1, "the diagonal");
  const DiagonalStart start = read_diagonal(op, 1);
  Expr rows = x.dim(-1) + start.row;
  Expr columns = x.dim(-1) + start.column;
  Expr padding = ops::zero_element(op.builder(), x.dtype());
  if (op.input_count() > 1) {
    const Expr given_rows = size_input(op, 2, true);
    const Expr given_columns = size_input(op, 3, true);
    const Expr square = max(rows, columns);
    const Expr neither = eq(given_rows, -1) & eq(given_columns, -1);
    rows = select(neither, square, select(eq(given_rows, -1), rows, given_rows));
    columns = select(neither, square, select(eq(given_columns, -1), columns, given_columns));
    ops::expect_same_dtype(x, op.input(4));
    padding = ops::only_element(op.input(4), "the padding");
  }
  const Shape shape = ops::joined(ops::erased(x.shape(), x.rank() - 1), {rows, columns});
  ops::expect_sizes(op.builder(), shape);
  return with_diagonal(shape, x, start, [&](const Indices&) { return padding; });
}

Value matrix_set_diag(OpContext& op) {
  const Value x = op.input(0);
  ops::expect_min_rank(x, 2, "the input");
  ops::expect_same_dtype(x, op.input(1));
  return with_diagonal(x.shape(), op.input(1), read_diagonal(op, 2),
                       [&](const Indices& i) { return x(i); });
}

Value matrix_diag_part(OpContext& op) {
  const Value x = op.input(0);
  ops::expect_min_rank(x, 2, "the input");
  const DiagonalStart start = read_diagonal(op, 1);
  const Shape batch = ops::sublist(x.shape(), 0, x.rank() - 2);
  return op.builder().compute(
      ops::joined(batch, {diagonal_length(x.shape(), start)}), [&](const Indices& i) {
        return x(ops::joined(ops::sublist(i, 0, batch.size()),
                             {i.back() + start.row, i.back() + start.column}));
      });
}

}  // namespace

void add_indexing_operators(Registry& registry) {
  static constexpr auto kRows = std::to_array<Simple>({
      {"Diag", diag},
      {"DiagPart", diag_part},
      {"DynamicStitch", dynamic_stitch},
      {"Gather", gather_v1},
      {"GatherNd", convert_gather_nd},
      {"GatherV2", gather_v2},
      {"InplaceAdd", inplace<Reducer::Sum>},
      {"InplaceSub", inplace<Reducer::Sum>},
      {"InplaceUpdate", inplace<Reducer::None>},
      {"InvertPermutation", [](OpContext& op) { return ops::invert_permutation(op.input(0)); }},
      {"MatrixBandPart", matrix_band_part},
      {"MatrixDiag", matrix_diag},
      {"MatrixDiagPart", matrix_diag_part},
      {"MatrixDiagPartV2", matrix_diag_part},
      {"MatrixDiagPartV3", matrix_diag_part},
      {"MatrixDiagV2", matrix_diag},
      {"MatrixDiagV3", matrix_diag},
      {"MatrixSetDiag", matrix_set_diag},
      {"MatrixSetDiagV2", matrix_set_diag},
      {"MatrixSetDiagV3", matrix_set_diag},
      {"OneHot", convert_one_hot},
      {"ParallelDynamicStitch", dynamic_stitch},
      {"ReverseSequence", convert_reverse_sequence},
      {"ScatterNd", convert_scatter_nd},
      {"TensorScatterAdd", tensor_scatter<Reducer::Sum>},
      {"TensorScatterMax", tensor_scatter<Reducer::Max>},
      {"TensorScatterMin", tensor_scatter<Reducer::Min>},
      {"TensorScatterSub", tensor_scatter<Reducer::Sum>},
      {"TensorScatterUpdate", tensor_scatter<Reducer::None>},
      {"UnravelIndex", unravel_index},
  });
  add_rows(registry, kRows);
  registry.add("DynamicPartition", dynamic_partition, {"outputs"});
}

}  // namespace tw::tf
