#pragma once

#include <optional>

#include "graph/builder.h"

namespace tw::ops {

/// [batch, steps, heads * width] to [batch, heads, steps, width], and back.
[[nodiscard]] Value split_heads(Value x, Expr heads);
[[nodiscard]] Value merge_heads(Value x);

/// Repeats each head (axis 1) in place, until there are `heads`.
[[nodiscard]] Value repeat_heads(Value x, Expr heads);

struct AttentionOptions {
  std::optional<double> scale;  ///< Of the scores. Absent: 1 / sqrt(width).
  double softcap = 0;           ///< If positive, scores become `tanh(s / softcap) * softcap`.
  /// Added to the scores, to which it broadcasts. May be undefined.
  Value bias;
  /// Whether a query whose every score is -inf gives zeros instead of NaN.
  bool zero_masked_rows = false;
};

/// The result, and the [batch, heads, queries, keys] tensors on the way to it.
struct Attention {
  Value scaled;
  Value capped;
  Value biased;
  Value weights;
  Value output;
};

/// Scaled dot-product attention on [batch, heads, steps, width]. Keys and values may have fewer
/// heads than the queries. Everything is in the operands' working type.
[[nodiscard]] Attention attend(Value query, Value key, Value value,
                               const AttentionOptions& options);

/// Rotates pairs of features of `x` [batch, heads, steps, width], by the angles whose `cosines` and
/// `sines` are [batch or 1, steps, pairs]. A pair is two neighbours if `interleaved`, and otherwise
/// `pairs` apart. Features after the pairs pass through.
[[nodiscard]] Value rotate_pairs(Value x, Value cosines, Value sines, bool interleaved);

}  // namespace tw::ops
