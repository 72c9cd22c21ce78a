#pragma once

#include "graph/graph.h"

namespace tw {

/// The last step of every import: float16 and bfloat16 arithmetic is carried out in float32, and
/// its results stay float32 for the Compute nodes that read them.
///
///     a: float16 = map x + w          a: float32 = map float32(x) + float32(w)
///     b: float32 = map float32(a)  => c: float32 = sum a * a
///     c: float32 = sum b * b
///
/// Ensures: a result is rounded to its declared type only for an output, a Loop, Branch or
///          LibraryCall, a cast that the model asks for, and an operation that jumps: a comparison,
///          a remainder, rounding, a cast to an integer or a bitcast. Subgraphs are treated alike.
/// Skips:   inputs, constants, and nodes that only move their elements, which keep their bits.
[[nodiscard]] Graph compute_halves_in_float32(Graph graph);

}  // namespace tw
