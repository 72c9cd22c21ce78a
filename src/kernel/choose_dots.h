#pragma once

#include "base/dots.h"
#include "kernel/tile_ir.h"

namespace tw {

/// A float32 GEMM on a bfloat16 matrix unit splits each factor into three parts, and sums the
/// six largest products of parts.
inline constexpr int kFloatParts = 3;
inline constexpr int kFloatProducts = 6;
/// With fewer rows, splitting B costs more than the matrix unit saves. A guess.
inline constexpr int64_t kFewestSplitRows = 64;

/// Sets `dot` and `matrix` of a GEMM's stage to those of `dots` that can compute it, if any do.
/// The choice holds only if B is then packed.
void choose_dots(Kernel& kernel, DotSet dots, int row_axis, Expr columns);

}  // namespace tw
