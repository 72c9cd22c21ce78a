#pragma once

#include "import/onnx/call.h"

// A sequence whose length or order a request decides is a String vector with a box for each item:
// see library/boxes.h. An item is boxed under a new first axis of size 1, so that it has an axis.

namespace tw::onnx {

/// Thrown where boxes cannot hold a sequence: its items differ in rank, or it is an output of the
/// model. The import then starts again, and decides every sequence when compiling.
struct NeedsListedSequences {};

/// Whether the items are of one type and rank, as boxed ones must be.
[[nodiscard]] bool can_be_boxed(const Sequence& sequence);

/// The same sequence in boxes, as a tensor of `builder`.
[[nodiscard]] BoxedItems boxed(Builder& builder, const Sequence& sequence);

/// What holds for the items of both.
[[nodiscard]] ItemType common_item_type(const ItemType& a, const ItemType& b);

/// The parts of `x` between `splits` on `axis`.
[[nodiscard]] BoxedItems boxed_parts(Value x, int axis, Value splits);
/// The slices of `x` along its first axis, which they lose.
[[nodiscard]] BoxedItems boxed_slices(Value x);

/// The item at a subscript that is within the sequence.
[[nodiscard]] Value boxed_item(const BoxedItems& items, Expr position);
/// All the items, joined along `axis`. With `is_new_axis` they are stacked.
[[nodiscard]] Value joined_items(const BoxedItems& items, int64_t axis, bool is_new_axis);

}  // namespace tw::onnx
