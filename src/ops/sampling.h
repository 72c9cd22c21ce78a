#pragma once

#include "graph/builder.h"
#include "ops/resize.h"

namespace tw::ops {

// Operators that read an image [n, c, space...] at points that come from another tensor.

/// What lies outside the image.
enum class Outside : uint8_t { Zeros, Border, Reflection };

/// Samples at `grid` [n, sizes..., axes], giving [n, c, sizes...]. A point lists the last axis
/// first, and runs from -1 to 1 between the image's edges, or its corner cells' centres if
/// `align_corners`.
[[nodiscard]] Value grid_sample(Value image, Value grid, Interpolation interpolation,
                                Outside outside, bool align_corners);

/// The grid of these spatial `sizes` under each affine map of `matrices` [n, axes, axes + 1].
[[nodiscard]] Value affine_grid(Value matrices, const Shape& sizes, bool align_corners);

struct RoiAlignOptions {
  int64_t height = 1;
  int64_t width = 1;
  double scale = 1;        ///< From the boxes' coordinates to the image's.
  int64_t samples = 0;     ///< Along each axis of a bin. 0: about one a cell.
  bool half_pixel = true;  ///< Otherwise boxes are not shifted, and are at least one cell wide.
  bool maximum = false;    ///< The largest weighted cell of a bin, instead of the samples' mean.
};

/// Pools `boxes` [r, 4] of (x1, y1, x2, y2), each from the image that `image_numbers` [r] names,
/// into [r, c, height, width].
[[nodiscard]] Value roi_align(Value images, Value boxes, Value image_numbers,
                              const RoiAlignOptions& options);

/// The linear interpolation of `image` at one `point` in cells, with zeros outside.
[[nodiscard]] Expr sample_linear(Value image, Expr batch, Expr channel, const Indices& point);

}  // namespace tw::ops
