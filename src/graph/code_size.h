#pragma once

#include "graph/graph.h"

namespace tw {

// A code generator's time grows much faster than the length of a basic block, so fusion stops at
// these sizes, and a model's compile time grows only as the model does.

/// For the code that one loop holds.
inline constexpr int kLargestBody = 320;
/// For all the loops of a kernel: stitched stages, or the parts of a concatenation.
inline constexpr int kLargestKernel = 8 * kLargestBody;

/// The quotients and remainders of subscripts by open sizes that differ along `axis`. No vector
/// instruction computes them.
[[nodiscard]] int divisions_along(Expr expr, int axis);

/// Roughly the instructions that `expr` becomes, with vectors along the variable `vector_axis`,
/// which is -1 for none.
[[nodiscard]] int code_size(Expr expr, int vector_axis);
/// The same for a Compute, with vectors along its last output axis.
[[nodiscard]] int code_size(const Graph& graph, const Node& node);

}  // namespace tw
