#pragma once

#include "ops/arguments.h"

namespace tw::ops {

/// Each has one element. See library/suppression.h for their meaning.
struct SuppressionLimits {
  Value most;
  Value overlap;
  Value score;  ///< Undefined: any score will do.
  Value sigma;  ///< Undefined: suppression is not soft.
};

struct KeptBoxes {
  Value rows;  ///< I64 [kept, 3]: batch, class and box.
  Value scores;
};

/// `boxes` are [batches, boxes, 4], as two opposite corners; `scores` [batches, classes, boxes].
[[nodiscard]] KeptBoxes suppress_non_maxima(Value boxes, Value scores, SuppressionLimits limits);

/// Samples a `height` by `width` grid from each box, as F32 [boxes, height, width, channels].
/// `boxes` are rows of (top, left, bottom, right), where 0 and 1 are the image's outer cells, and
/// `owners` says which of the NHWC `images` each lies in.
[[nodiscard]] Value crop_and_resize(Value images, Value boxes, Value owners, Expr height,
                                    Expr width, bool bilinear, double outside);

}  // namespace tw::ops
