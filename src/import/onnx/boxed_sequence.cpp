#include "import/onnx/boxed_sequence.h"

#include <algorithm>

#include "import/onnx/operators/common.h"

namespace tw::onnx {
namespace {

const ops::BoxPart& known_item_type(const BoxedItems& items) {
  if (!items.type) ops::reject(items.boxes.builder(), "the sequence is empty");
  return *items.type;
}

BoxedItems boxed_along(Value x, int axis, Value splits, int64_t item_size) {
  ops::BoxPart type = ops::box_part_of(x);
  type.dims[axis] = item_size;
  return {ops::box_slices({x}, {splits}, axis), type};
}

}  // namespace

bool can_be_boxed(const Sequence& sequence) {
  return std::ranges::all_of(sequence.items, [&](Value item) {
    return item.dtype() == sequence.items[0].dtype() && item.rank() == sequence.items[0].rank();
  });
}

BoxedItems boxed(Builder& builder, const Sequence& sequence) {
  if (sequence.boxed) return {builder.capture(sequence.boxed->boxes), sequence.boxed->type};
  if (sequence.items.empty()) return {ops::zeros(builder, DType::String, {0})};
  Values boxes;
  ItemType type;
  for (const Value item : sequence.items) {
    const BoxedItems one = boxed_slices(ops::unsqueeze(builder.capture(item), {0}));
    boxes.push_back(one.boxes);
    type = common_item_type(type, one.type);
  }
  return {ops::concat(boxes, 0), type};
}

ItemType common_item_type(const ItemType& a, const ItemType& b) {
  if (!a || !b) return a ? a : b;
  ItemType common = ops::common_box_part(*a, *b);
  if (!common) throw NeedsListedSequences();
  return common;
}

BoxedItems boxed_parts(Value x, int axis, Value splits) {
  return boxed_along(ops::unsqueeze(x, {0}), axis + 1, splits, -1);
}

BoxedItems boxed_slices(Value x) {
  return boxed_along(x, 0, ops::uniform_splits(x.builder(), x.dim(0), 1), 1);
}

Value boxed_item(const BoxedItems& items, Expr position) {
  const ops::BoxPart& type = known_item_type(items);
  const Value box =
      items.boxes.builder().compute({1}, [&](const Indices&) { return items.boxes(position); });
  return ops::squeeze(ops::unbox(box, type, 0).joined, {0});
}

Value joined_items(const BoxedItems& items, int64_t axis, bool is_new_axis) {
  const ops::BoxPart& type = known_item_type(items);
  Builder& builder = items.boxes.builder();
  builder.require(gt(items.boxes.dim(0), 0), "the sequence is empty");
  if (is_new_axis) return ops::move_axis(ops::unbox(items.boxes, type, 0).joined, 0, axis);
  const int along = ops::normalize_axis(builder, axis, static_cast<int>(type.dims.size()) - 1);
  return ops::squeeze(ops::unbox(items.boxes, type, along + 1).joined, {0});
}

}  // namespace tw::onnx
