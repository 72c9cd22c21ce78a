#pragma once

#include <vector>

#include "graph/builder.h"

namespace tw::ops {

// Axes are in [0, rank). float16 and bfloat16 are normalised in float32, and results have the type
// of `x`. Wherever there is a `scale` or a `bias`, an undefined Value leaves it out.

/// Statistics over some axes, which they lack. They are float32 if the data is narrower.
struct Moments {
  Value mean;
  Value variance;  ///< The mean squared distance from `mean`: two passes, so nothing cancels.
};
[[nodiscard]] Moments moments(Value x, const std::vector<int>& axes);

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias`, with vectors along `channel_axis`.
/// Built as `x * factor + shift`, so that constant statistics fold into neighbouring weights.
[[nodiscard]] Value batch_norm(Value x, int channel_axis, Value scale, Value bias, Value mean,
                               Value variance, double epsilon);

/// Standardises over the axes from `first_axis` on. `scale` and `bias` broadcast to `x`.
[[nodiscard]] Value layer_norm(Value x, int first_axis, Value scale, Value bias, double epsilon);

/// As `layer_norm`, but only divides by the root of the mean square.
[[nodiscard]] Value rms_norm(Value x, int first_axis, Value scale, double epsilon);

/// Standardises each sample's groups of channels. `scale` and `bias` hold one element a channel.
/// With as many groups as channels, this is instance normalisation.
[[nodiscard]] Value group_norm(Value x, int channel_axis, Expr groups, Value scale, Value bias,
                               double epsilon);

/// `x / (bias + alpha * s) ^ beta`, where `s` sums the squares of channels `c - before` to
/// `c + after`.
[[nodiscard]] Value local_response_norm(Value x, int channel_axis, int64_t before, int64_t after,
                                        double bias, double alpha, double beta);

}  // namespace tw::ops
