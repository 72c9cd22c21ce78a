#include "import/onnx/operators/common.h"

// Sequences are resolved while importing, so their lengths and positions must be known then.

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

Sequence sequence_empty(Call& call) {
  call.ignore({"dtype"});
  return {};
}

Sequence sequence_insert(Call& call) {
  Sequence sequence = call.sequence(0);
  sequence.items.insert(sequence.items.begin() + place_in(call, sequence, 2, true), call.input(1));
  return sequence;
}

Sequence sequence_erase(Call& call) {
  Sequence sequence = call.sequence(0);
  sequence.items.erase(sequence.items.begin() + place_in(call, sequence, 1, false));
  return sequence;
}

Value sequence_at(Call& call) {
  const Sequence sequence = call.sequence(0);
  return sequence.items[place_in(call, sequence, 1, false)];
}

Value sequence_length(Call& call) {
  return ops::from_size(call.builder(), DType::I64, call.sequence(0).items.size());
}

Sequence split_to_sequence(Call& call) {
  const Value x = call.input(0);
  const int axis = ops::axis_of(x, call.integer("axis", 0));
  const bool keep_axis = call.flag("keepdims", true) || call.has_input(1);
  if (call.has_input(1) && call.input(1).rank() > 0) return {ops::split(x, axis, call.sizes(1))};

  const Expr each = call.has_input(1) ? call.size(1) : Expr(1);
  call.builder().require(lt(0, each), "the parts' size is not positive");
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
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace tw::onnx
