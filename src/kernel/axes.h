#pragma once

#include "kernel/tile_ir.h"

namespace tw {

// Changes to a stage's axes. They keep its results, and the order in which it visits its points.

/// Replaces an axis by two, the second of `inner` points. `inner` must divide its extent.
void split_axis(Stage& stage, int axis, int64_t inner);

/// Replaces an axis and the next by one. Both must be output axes, or neither.
void fuse_axes(Stage& stage, int axis);

/// Whether `fuse_axes` would leave `exprs` without a new quotient or remainder.
[[nodiscard]] bool fuse_is_free(const Stage& stage, int axis, std::span<const Expr> exprs);

/// Splits each axis from `first` on that subscripts divide, so that a reshape followed by a
/// transpose is affine again.
void split_divided_axes(Stage& stage, int first, bool spare_last_output_axis,
                        bool spare_terms = false);

/// Whether every load in `exprs` either stands still or moves by one element along `axis`.
[[nodiscard]] bool is_contiguous(std::span<const Expr> exprs, int axis);

}  // namespace tw
