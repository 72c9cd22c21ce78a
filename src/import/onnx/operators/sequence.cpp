#include "import/onnx/boxed_flow.h"
#include "import/onnx/boxed_sequence.h"
#include "import/onnx/operators/common.h"
#include "import/onnx/scope.h"

// A sequence lists its items while its length and every position are known when compiling.

namespace tw::onnx {
namespace {

constexpr int64_t kMaxSequenceLength = 1 << 16;

/// Input `position` as a place in `sequence`, or else the last place. There is one more place
/// than there are items when `inserting`.
int64_t place_in(Call& call, const Sequence& sequence, int position, bool inserting) {
  const int64_t size = std::ssize(sequence.items);
  const int64_t last = inserting ? size : size - 1;
  const int64_t given = call.has_input(position) ? call.static_int(position, "the position") : last;
  if (given < -size || given > last || last < 0) {
    call.reject(cat("position ", given, " is outside a sequence of ", size, " tensors"));
  }
  return given < 0 ? given + size : given;
}

/// Whether the node works on boxes, since a request decides its sequence or input `position`.
bool needs_boxes(Call& call, const Sequence& sequence, int position) {
  return sequence.boxed ||
         (call.scope().may_box() && call.has_input(position) && can_be_boxed(sequence) &&
          !call.builder().known_tensor(call.input(position)));
}

/// As `place_in`, for a subscript that is checked when it is used.
Expr boxed_place(Call& call, Expr count, int position, bool inserting) {
  Builder& builder = call.builder();
  if (!inserting) builder.require(gt(count, 0), "the sequence is empty");
  const Expr places = inserting ? count + 1 : count;
  if (!call.has_input(position)) return max(places - 1, 0);
  const Expr given = ops::only_element(call.integers(position), "the position");
  const Expr index = checked_index(given, -count, places, 0, builder.origin());
  return clamp(select(lt(index, 0), index + count, index), 0, places - 1);
}

Sequence insert_box(Call& call, const BoxedItems& items) {
  const BoxedItems added = boxed(call.builder(), {{call.input(1)}});
  const Value both = ops::concat({items.boxes, added.boxes}, 0);
  const ItemType type = common_item_type(items.type, added.type);
  if (!call.has_input(2)) return {.boxed = BoxedItems{both, type}};
  const Expr count = items.boxes.dim(0);
  const Expr place = boxed_place(call, count, 2, true);
  const Value boxes = call.builder().compute(both.shape(), [&](const Indices& i) {
    return select(lt(i[0], place), both(i),
                  select(eq(i[0], place), both(count), both(max(i[0] - 1, 0))));
  });
  return {.boxed = BoxedItems{boxes, type}};
}

Sequence erase_box(Call& call, const BoxedItems& items) {
  const Expr count = items.boxes.dim(0);
  const Expr place = boxed_place(call, count, 1, false);
  // A position is checked even if nothing is left.
  const Expr known = call.builder().name_size(place);
  const Value boxes = call.builder().compute({max(count - 1, 0)}, [&](const Indices& i) {
    return items.boxes(min(select(lt(i[0], known), i[0], i[0] + 1), count - 1));
  });
  return {.boxed = BoxedItems{boxes, items.type}};
}

Sequence sequence_empty(Call& call) {
  call.ignore({"dtype"});
  return {};
}

Sequence sequence_insert(Call& call) {
  Sequence sequence = call.sequence(0);
  if (needs_boxes(call, sequence, 2)) return insert_box(call, boxed(call.builder(), sequence));
  sequence.items.insert(sequence.items.begin() + place_in(call, sequence, 2, true), call.input(1));
  return sequence;
}

Sequence sequence_erase(Call& call) {
  Sequence sequence = call.sequence(0);
  if (needs_boxes(call, sequence, 1)) return erase_box(call, boxed(call.builder(), sequence));
  sequence.items.erase(sequence.items.begin() + place_in(call, sequence, 1, false));
  return sequence;
}

Value sequence_at(Call& call) {
  const Sequence sequence = call.sequence(0);
  if (!needs_boxes(call, sequence, 1)) return sequence.items[place_in(call, sequence, 1, false)];
  const BoxedItems items = boxed(call.builder(), sequence);
  return boxed_item(items, boxed_place(call, items.boxes.dim(0), 1, false));
}

Value sequence_length(Call& call) {
  const Sequence sequence = call.sequence(0);
  return ops::from_size(call.builder(), DType::I64,
                        sequence.boxed ? sequence.boxed->boxes.dim(0) : sequence.items.size());
}

/// In parts of `each`, of which the last may be shorter.
BoxedItems split_into_boxes(Value x, int axis, Expr each, bool keep_axis) {
  if (!keep_axis) return boxed_slices(ops::move_axis(x, axis, 0));
  const Expr length = x.dim(axis);
  const Value splits = x.builder().compute({ceil_div(length, each) + 1}, [&](const Indices& i) {
    return cast(DType::I64, min(i[0] * each, length));
  });
  BoxedItems parts = boxed_parts(x, axis, splits);
  if (each == 1 && parts.type) parts.type->dims[axis + 1] = 1;
  return parts;
}

Sequence split_to_sequence(Call& call) {
  const Value x = call.input(0);
  const int axis = ops::axis_of(x, call.integer("axis", 0));
  const bool keep_axis = call.flag("keepdims", true) || call.has_input(1);
  const bool may_box = call.scope().may_box();
  if (call.has_input(1) && call.input(1).rank() > 0) {
    const Value sizes = ops::cast(DType::I64, call.integers(1));
    ops::expect_rank(sizes, 1, "the parts' sizes");
    if (!may_box || sizes.dim(0).is_const()) return {ops::split(x, axis, call.sizes(1))};
    return {.boxed = boxed_parts(x, axis, ops::splits_of_lengths(sizes))};
  }

  const Expr each = call.has_input(1) ? call.size(1) : Expr(1);
  call.builder().require(lt(0, each), "the parts' size is not positive");
  if (may_box && !ceil_div(x.dim(axis), each).is_const())
    return {.boxed = split_into_boxes(x, axis, each, keep_axis)};
  const int64_t count =
      call.builder().static_size(ceil_div(x.dim(axis), each), "the number of parts");
  if (count > kMaxSequenceLength)
    call.unsupported(cat("a sequence of more than ", kMaxSequenceLength, " tensors"));
  Sequence sequence;
  for (int64_t k = 0; k < count; ++k) {
    const Value part = ops::slice_axis(x, axis, each * k, min(each, x.dim(axis) - each * k));
    sequence.items.push_back(keep_axis ? part : ops::squeeze(part, {axis}));
  }
  return sequence;
}

Value concat_slices(Value stack, int64_t axis, bool is_new_axis) {
  if (is_new_axis) return ops::move_axis(stack, 0, axis);
  const int k = ops::normalize_axis(stack.builder(), axis, stack.rank() - 1);
  const Shape item = ops::sublist(stack.shape(), 1);
  return ops::reshape(ops::move_axis(stack, 0, k), ops::replaced(item, k, stack.dim(0) * item[k]));
}

Value concat_from_sequence(Call& call) {
  if (const Value stack = call.sequence(0).stack; stack.defined())
    return concat_slices(stack, call.integer("axis"), call.flag("new_axis"));
  if (const std::optional<BoxedItems> items = call.sequence(0).boxed)
    return joined_items(*items, call.integer("axis"), call.flag("new_axis"));
  const Values parts = call.sequence(0).items;
  if (parts.empty()) call.reject("the sequence is empty");
  return call.flag("new_axis") ? ops::stack(parts, call.integer("axis"))
                               : ops::concat(parts, call.integer("axis"));
}

}  // namespace

OperatorTable sequence_operators() {
  return {
      {"ConcatFromSequence", concat_from_sequence},
      {"SequenceAt", sequence_at},
      {"SequenceConstruct", [](Call& c) { return Sequence{c.inputs()}; }},
      {"SequenceEmpty", sequence_empty},
      {"SequenceErase", sequence_erase},
      {"SequenceInsert", sequence_insert},
      {"SequenceLength", sequence_length},
      {"SequenceMap", map_sequences},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace tw::onnx
