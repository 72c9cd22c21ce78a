#pragma once

#include "ops/arguments.h"

namespace tw::ops {

// A quantised number is `float32(int32(level) - int32(zero_point)) * scale`. The compiler finds
// integer GEMMs by that form, and packed weights by the form of `packed_field`.

/// Element `position` of a `row` of uint8 `bytes`, as int32. A byte holds `8 / bits` elements, the
/// first in its lowest bits.
[[nodiscard]] Expr packed_field(Value bytes, const Indices& row, Expr position, int bits,
                                bool is_signed = false);
/// The first `count` such elements of every row.
[[nodiscard]] Value unpack_fields(Value bytes, Expr count, int bits, bool is_signed = false);

/// `round(x) + zero_point`, saturated to the type of `zero_point`.
[[nodiscard]] Value round_and_saturate(Value x, Value zero_point);
/// `x - zero_point` in int32. The zero point may be undefined.
[[nodiscard]] Value centered(Value x, Value zero_point);
/// In float32.
[[nodiscard]] Value times_scale(Value levels, Value scale);

struct Quantized {
  Value levels;
  Value scale;
  Value zero_point;
};

/// float32 `x` as uint8, with the one scale and zero point that cover its range and 0.
[[nodiscard]] Quantized quantize_dynamically(Value x);

/// float32 `x` after a trip through int8, where each `block` of the last axis has the scale that
/// takes its largest magnitude to 127. A block with a NaN or an Inf has no finite element.
/// Requires `block` to divide that axis.
[[nodiscard]] Value round_blocks_to_int8(Value x, int64_t block);

}  // namespace tw::ops
