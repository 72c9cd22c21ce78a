#include "ops/ragged.h"

#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/reduction.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::ops {

Value as_splits(Value splits) {
  expect_rank(splits, 1, "the row splits");
  expect_integer(splits, "the row splits");
  splits.builder().require(gt(splits.dim(0), 0), "the row splits are empty");
  return cast(DType::I64, splits);
}

Value uniform_splits(Builder& builder, Expr rows, Expr length) {
  return builder.compute({rows + 1},
                         [&](const Indices& i) { return cast(DType::I64, i[0] * length); });
}

Value splits_of_lengths(Value lengths) {
  return cumulative(Reducer::Sum, pad(lengths, {1}, {0}), 0, false, false);
}

Value splits_of_rows(Value rows, Expr row_count, const std::string& role, int64_t group) {
  Builder& builder = rows.builder();
  expect_rank(rows, 1, "the row numbers");
  expect_integer(rows, "the row numbers");
  const LibraryCall call{.function = "splits_of_rows", .ints = {group}, .strings = {role}};
  return builder.add(call, {cast(DType::I64, rows), from_size(builder, DType::I64, row_count)},
                     {{DType::I64, {row_count + 1}}})[0];
}

Value row_lengths(Value splits, Expr count, bool may_leave_out) {
  Builder& builder = splits.builder();
  const LibraryCall call{.function = "row_lengths", .ints = {may_leave_out ? 1 : 0}};
  const Value checked = as_splits(splits);
  return builder.add(call, {checked, from_size(builder, DType::I64, count)},
                     {{DType::I64, {checked.dim(0) - 1}}})[0];
}

Value rows_of_splits(Value splits, Expr count) {
  Builder& builder = splits.builder();
  return builder.add(LibraryCall{.function = "rows_of_splits"},
                     {as_splits(splits), from_size(builder, DType::I64, count)},
                     {{DType::I64, {count}}})[0];
}

Value padded_rows(Value values, Value splits, Expr filler) {
  Builder& builder = values.builder();
  const Expr rows = splits.dim(0) - 1;
  const Expr longest = index_bound(builder.compute(
      {rows}, [&](const Indices& i) { return splits(i[0] + 1) - splits(i[0]) - 1; }));
  const Shape shape = joined({rows, longest}, sublist(values.shape(), 1));
  if (values.dim(0) == 0) return fill(builder, shape, filler);
  return builder.compute(shape, [&](const Indices& i) {
    const Expr position = splits(i[0]) + cast(DType::I64, i[1]);
    const Expr row = clamp(cast(DType::Index, position), 0, values.dim(0) - 1);
    return select(lt(position, splits(i[0] + 1)), values(joined({row}, sublist(i, 2))), filler);
  });
}

DenseLayout lay_out(const std::vector<Value>& nested_splits, Expr count) {
  Builder& builder = nested_splits[0].builder();
  DenseLayout layout = {{}, {nested_splits[0].dim(0) - 1}};
  for (size_t level = 0; level < nested_splits.size(); ++level) {
    const Value splits = nested_splits[level];
    const Expr items =
        level + 1 < nested_splits.size() ? nested_splits[level + 1].dim(0) - 1 : count;
    const Value rows = rows_of_splits(splits, items);
    for (Value& subscript : layout.subscripts)
      subscript = gather(subscript, rows, 0, NegativeIndices::Refuse);
    if (level == 0) layout.subscripts.push_back(rows);
    const Value starts = gather(splits, rows, 0, NegativeIndices::Refuse);
    layout.subscripts.push_back(builder.compute(
        {items}, [&](const Indices& i) { return cast(DType::I64, i[0]) - starts(i); }));
    layout.shape.push_back(index_bound(layout.subscripts.back()));
  }
  return layout;
}

Value box_slices(const std::vector<Value>& tensors, const std::vector<Value>& splits, int axis) {
  std::vector<Value> inputs;
  for (size_t k = 0; k < tensors.size(); ++k) inputs.insert(inputs.end(), {tensors[k], splits[k]});
  return splits[0].builder().add(LibraryCall{.function = "box_slices", .ints = {axis}}, inputs,
                                 {{DType::String, {splits[0].dim(0) - 1}}})[0];
}

BoxPart box_part_of(Value x) {
  BoxPart part{x.dtype()};
  for (const Expr size : x.shape()) part.dims.push_back(size.as_int().value_or(-1));
  return part;
}

std::optional<BoxPart> common_box_part(BoxPart a, const BoxPart& b) {
  if (a.dtype != b.dtype || a.dims.size() != b.dims.size()) return std::nullopt;
  for (size_t axis = 0; axis < a.dims.size(); ++axis) {
    if (a.dims[axis] != b.dims[axis]) a.dims[axis] = -1;
  }
  return a;
}

Unboxed unbox(Value boxes, const BoxPart& type, int axis, int part, int part_count) {
  Builder& builder = boxes.builder();
  LibraryCall call{.function = "unbox",
                   .ints = {part_count, part, axis, static_cast<int64_t>(type.dtype)}};
  Shape shape;
  for (const int64_t size : type.dims) {
    call.ints.push_back(size);
    shape.push_back(size < 0 ? builder.fresh_symbol() : Expr(size));
  }
  if (type.dims[axis] >= 0) shape[axis] = shape[axis] * boxes.dim(0);
  const std::vector<Value> results =
      builder.add(call, {boxes}, {{type.dtype, shape}, {DType::I64, boxes.shape()}});
  return {results[0], results[1]};
}

}  // namespace tw::ops
