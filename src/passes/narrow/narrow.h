#pragma once

#include <span>

#include "base/dots.h"
#include "graph/graph.h"

namespace tw {

// Passes that keep narrow types narrow from the file to the register. They leave what they replace
// for `dead_code`, and new constants for `fold_constants`.

/// Turns a sum of products of quantised numbers, with constant weights, into an integer GEMM:
///
///     sum (a - za) * sa * (b - zb) * sb  =  (sum a * b - za * sum b - zb * sum (a - za)) * sa * sb
///
/// Where scales or zero points change from one block of terms to the next, each block is such a
/// GEMM. A gets the type that the fastest of `dots` takes, and padding becomes its zero point.
///
/// Ensures: the integer sums are exact.
/// Skips:   sums that could overflow int32 where the model's do not; and, unless `takes_blocks`,
///          those that need blocks.
[[nodiscard]] Graph integer_gemms(const Graph& graph, DotSet dots, bool takes_blocks = true);

/// Moves the widening or dequantising of a large narrow constant into the nodes that read it, so a
/// GEMM decodes its weights in its kernel, and a gather only the rows that it takes.
[[nodiscard]] Graph inline_decodes(const Graph& graph);

/// Rounds both factors of every float32 GEMM with constant float weights to bfloat16.
[[nodiscard]] Graph round_to_bf16(const Graph& graph);

/// Whether `count` elements of type `dtype`, computed from `sources`, are a large and wider copy of
/// a narrow one among them.
[[nodiscard]] bool widens_narrow(std::span<const Tensor> sources, int64_t count, DType dtype);

}  // namespace tw
