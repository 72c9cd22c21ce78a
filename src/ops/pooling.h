#pragma once

#include "graph/builder.h"
#include "ops/window.h"

namespace tw::ops {

// Each takes an image [n, space..., c] and the window's number of `taps` along each spatial axis.

/// Padding never wins.
[[nodiscard]] Value max_pool(Value image, const Dims& taps, const Window& window);

/// Where each element of `max_pool` came from, as an int64: the first such cell's spatial
/// subscripts times `weights`, summed.
[[nodiscard]] Value max_pool_positions(Value image, const Dims& taps, const Window& window,
                                       const Shape& weights);

[[nodiscard]] Value sum_pool(Value image, const Dims& taps, const Window& window);

/// Divides by the taps inside the image, or with `count_padding` inside the padded image.
/// Taps that overhang the padding in ceil mode never count.
[[nodiscard]] Value average_pool(Value image, const Dims& taps, const Window& window,
                                 bool count_padding = false);

}  // namespace tw::ops
