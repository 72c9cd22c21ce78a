#pragma once

#include "graph/graph.h"

namespace tw {

enum class WinogradForm : uint8_t {
  /// F(2x2, 3x3), in which a result reads only its own window. One that is not finite, or that is
  /// what is left when far larger numbers cancel, is computed again by direct convolution. So NaN,
  /// Inf, exact zeros and the neighbours of a huge value come out as they do without the pass.
  Guarded,
  /// F(4x4, 3x3), or F(2x2, 3x3) on small images, with no guard. A NaN, an Inf or the rounding of a
  /// huge value spreads over its tile.
  Relaxed,
};

/// Computes 3x3 convolutions with fewer multiplications, by Winograd's algorithm. With tiles of
/// m x m results, a convolution becomes four ordinary nodes:
///
///     V[n,th,tw,a,b,ci]  the input transform of each (m+2) x (m+2) patch
///     M[n,th,tw,a,b,co]  a batched GEMM over ci of V and U[a,b,ci,co], the transformed filter
///     Y[n,th,i,tw,j,co]  the output transform; if guarded, as the Shortcut of the direct sum
///     a view that crops Y to the image
///
/// Element-wise nodes that follow, and read nothing else that varies over the image, move in front
/// of the crop.
///
/// Requires: views are inlined and constants folded.
/// Skips:    all but dense float32 convolutions of stride 1 with finite constant weights; those
///           with too few channels or pixels to repay the transforms; and, if guarded, those that
///           feed a discontinuity.
[[nodiscard]] Graph winograd(const Graph& graph, WinogradForm form);

}  // namespace tw
