#pragma once

#include "graph/graph.h"

namespace tw {

/// Computes 3x3 convolutions with fewer multiplications, by Winograd's F(4x4, 3x3), or F(2x2, 3x3)
/// on small images. With tiles of m x m results, a convolution becomes four ordinary nodes:
///
///     V[n,th,tw,a,b,ci]  the input transform of each (m+2) x (m+2) patch
///     M[n,th,tw,a,b,co]  the sum over ci of V * U[a,b,ci,co], where U is the transformed filter
///     Y[n,th,i,tw,j,co]  the output transform
///     a view that crops Y to the image
///
/// Element-wise nodes that follow, and read nothing else that varies over the image, move in front
/// of the crop. Results differ in rounding, and a NaN or Inf spreads to the whole of its tile.
///
/// Requires: views are inlined and constants folded.
/// Skips:    all but dense float32 convolutions of stride 1 with finite constant weights, and
///           those with too few channels or pixels to repay the transforms.
[[nodiscard]] Graph winograd(const Graph& graph);

}  // namespace tw
