#pragma once

#include <vector>

#include "ops/arguments.h"

namespace tw::ops {

// Operators that make tensors from sizes, or see the same elements under another shape.

/// A vector that holds Index expressions over symbols.
[[nodiscard]] Value from_sizes(Builder& builder, DType dtype, const std::vector<Expr>& sizes);
/// The same for one size, as a tensor of rank 0.
[[nodiscard]] Value from_size(Builder& builder, DType dtype, Expr size);
[[nodiscard]] Value shape_of(Value x, DType dtype);
[[nodiscard]] Value size_of(Value x, DType dtype);

/// `element` is a constant, or comes from `only_element`.
[[nodiscard]] Value fill(Builder& builder, const Shape& shape, Expr element);
[[nodiscard]] Value zeros(Builder& builder, DType dtype, const Shape& shape);
/// From `start` up to but excluding `limit`. Each argument has one element, all of one type.
[[nodiscard]] Value range(Value start, Value limit, Value step);

/// One size may be the constant -1, which stands for whatever is left.
[[nodiscard]] Value reshape(Value x, Shape shape);
/// The shape that `reshape` gives a tensor of shape `from`.
[[nodiscard]] Shape reshaped_sizes(Builder& builder, const Shape& from, const Shape& shape);
/// Drops axes of size 1: exactly those named.
[[nodiscard]] Value squeeze(Value x, const Axes& axes);
/// Drops every axis of size 1. Symbolic sizes are required not to be 1.
[[nodiscard]] Value squeeze_all(Value x);
/// Adds axes of size 1, at these positions of the result.
[[nodiscard]] Value unsqueeze(Value x, const Axes& axes);

/// Axis `k` of the result is axis `permutation[k]` of `x`.
[[nodiscard]] Value transpose(Value x, const Axes& permutation);
[[nodiscard]] Value move_axis(Value x, int64_t from, int64_t to);

/// Stretches `x` to exactly `shape`.
[[nodiscard]] Value broadcast_to(Value x, const Shape& shape);
[[nodiscard]] Value tile(Value x, const std::vector<Expr>& repeats);
[[nodiscard]] Value reverse(Value x, const Axes& axes);

/// Where the positions within a block go among the channels.
enum class BlockOrder : uint8_t { BlockMajor, ChannelMajor };

/// On NHWC images.
[[nodiscard]] Value depth_to_space(Value x, int64_t block,
                                   BlockOrder order = BlockOrder::BlockMajor);
[[nodiscard]] Value space_to_depth(Value x, int64_t block);

/// Deals the axes after the first, one for each entry of `blocks`, out to the batch, and back.
/// Padding and cropping are the caller's.
[[nodiscard]] Value space_to_batch(Value x, const Dims& blocks);
[[nodiscard]] Value batch_to_space(Value x, const Dims& blocks);

}  // namespace tw::ops
