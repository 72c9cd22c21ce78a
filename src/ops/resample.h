#pragma once

#include "ops/arguments.h"

namespace tw::ops {

// Resampling of one axis of an F32 tensor, by filters whose width depends on the scale.

enum class Filter : uint8_t {
  Box,
  Triangle,
  Gaussian,
  KeysCubic,
  MitchellCubic,
  Lanczos1,
  Lanczos3,
  Lanczos5,
};

/// Position `p` of `x` goes to `p * scale + translation`, for two F32 elements of tensors. What
/// comes from outside `x` is 0. With `antialias` the filter widens when shrinking.
[[nodiscard]] Value scale_and_translate(Value x, int axis, Expr size, Expr scale, Expr translation,
                                        Filter filter, bool antialias);

/// Each cell of the result is the mean over the stretch of `x` that it covers.
[[nodiscard]] Value resize_by_area(Value x, int axis, Expr size, bool align_corners);

}  // namespace tw::ops
