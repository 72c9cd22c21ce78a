#pragma once

#include <vector>

#include "graph/builder.h"

namespace tw::ops {

// Convolution and pooling are defined on NHWC images alone: [batch, space..., channel],
// with any number of spatial axes. Importers wrap other layouts in these two transposes.

/// [n, c, space...] to [n, space..., c], and back.
[[nodiscard]] Value to_channels_last(Value image);
[[nodiscard]] Value to_channels_first(Value image);

enum class Padding : uint8_t {
  Explicit,   ///< As `Window::before` and `after` say; without them, TensorFlow's VALID.
  SameUpper,  ///< Gives ceil(size / stride) positions; an odd cell goes after. TensorFlow's SAME.
  SameLower,  ///< An odd cell goes before.
};

/// How a window slides. Each list has one entry a spatial axis, or is empty for the default.
struct Window {
  Dims strides;
  Dims dilations;
  Padding padding = Padding::Explicit;
  Dims before;
  Dims after;
  /// Also keeps a last window that overhangs the padding, if it starts before the image's end.
  bool ceil_mode = false;
};

/// A Window along one axis of a given image.
struct WindowAxis {
  Expr image;  ///< The size before padding.
  Expr taps;
  int64_t stride = 1;
  int64_t dilation = 1;
  Expr before;
  Expr after;
  Expr overhang = 0;  ///< Cells past the padding that the last window reads in ceil mode.
  Expr positions;     ///< The size of the result.

  /// The cells from a window's first tap to its last.
  [[nodiscard]] Expr span() const { return (taps - 1) * dilation + 1; }
  /// The cell of the padded image that a tap reads.
  [[nodiscard]] Expr cell(Expr position, Expr tap) const {
    return position * stride + tap * dilation;
  }
};

/// Checks `window`, and works out its padding and positions on an image of these spatial sizes.
[[nodiscard]] std::vector<WindowAxis> place_window(Builder& builder, const Shape& image,
                                                   const Shape& taps, const Window& window);

/// The first half of `place_window`: it leaves `positions` undefined, and admits negative padding.
[[nodiscard]] std::vector<WindowAxis> pad_window(Builder& builder, const Shape& image,
                                                 const Shape& taps, const Window& window);

/// The sizes between an image's batch and channel axes. Fails if it has no such axes.
[[nodiscard]] Shape spatial_sizes(Value image);

/// `image` bordered with `fill`, so that every tap is in range. A node of its own, which keeps
/// guards out of the reduction that follows.
[[nodiscard]] Value pad_for_window(Value image, const std::vector<WindowAxis>& axes, Expr fill);

}  // namespace tw::ops
