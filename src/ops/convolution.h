#pragma once

#include "graph/builder.h"
#include "ops/window.h"

namespace tw::ops {

// A convolution is a padding node and then an implicit GEMM: one sum over `load * load`, with the
// reduction axes in the order (taps..., input channel). A bias is the caller's element-wise node.

/// image [n, space..., c] and filter [taps..., c / groups, out] give [n, positions..., out].
/// The number of groups follows from the shapes.
[[nodiscard]] Value convolution(Value image, Value filter, const Window& window);

/// image [n, space..., c] and filter [taps..., c, multiplier] give [n, positions..., c*multiplier].
[[nodiscard]] Value depthwise_convolution(Value image, Value filter, const Window& window);

/// The transpose of `convolution(result, filter, window)`, that is, its gradient.
/// image [n, positions..., c] and filter [taps..., out / groups, c] give [n, sizes..., out].
/// Only the padding before the result matters: `sizes` says where it ends.
[[nodiscard]] Value transposed_convolution(Value image, Value filter, const Window& window,
                                           const Shape& sizes, int64_t groups = 1);

}  // namespace tw::ops
