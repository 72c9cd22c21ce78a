#pragma once

#include <optional>

#include "base/target.h"
#include "graph/graph.h"

namespace tw {

// A GPU's tensor cores are fed by asynchronous copies. Those move aligned vectors of 16 bytes, or
// fill them with zeros, and convert nothing. So the factors of a GEMM must lie in memory in the
// type that is multiplied, in whole vectors.

inline constexpr int kCopiedBytes = 16;

/// Whether `offset` moves through aligned runs of `lanes` elements as `axis` runs over `extent`.
[[nodiscard]] bool lies_in_vectors(Expr offset, int axis, Expr extent, int lanes);

/// Whether a GEMM of so many rows, and so many terms in all, is better computed as a GEMV.
[[nodiscard]] Expr is_too_small_to_tile(Expr rows, Expr terms);

/// The term `guard(inside, a, 0) * b` of a convolution, taken apart.
struct PaddedTerm {
  Expr product;  ///< `a * b`.
  Expr inside;   ///< Reads no tensor.
};
[[nodiscard]] std::optional<PaddedTerm> as_padded_term(Expr term);

/// Makes each convolution that is bound for tensor cores read its image through a guard, in place
/// of a copy with a border of zeros.
[[nodiscard]] Graph inline_padding(const Graph& graph, ProductPrecision precision);

/// Gives each GEMM that is bound for tensor cores the operands that they take. Those GEMMs are of
/// two 8-bit factors, of two in the same 16-bit type, or of any floats unless `precision` is F32.
///
/// Weights are rounded and transposed here. An activation is rounded by a map that follows its
/// producer at once, and so becomes its epilogue. One that does not lie in vectors is copied, with
/// K filled up with zeros. For tf32 nothing is rounded, since the kernel does that.
///
/// Ensures: both factors lie in vectors along K, except that a 16-bit B may do so along N.
/// Skips:   GEMMs that are too small to tile at every size, and those of an online softmax.
[[nodiscard]] Graph feed_tensor_cores(const Graph& graph, ProductPrecision precision);

}  // namespace tw
