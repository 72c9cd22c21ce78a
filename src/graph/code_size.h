#pragma once

#include "graph/graph.h"

namespace tw {

// A code generator's time grows much faster than the length of a basic block, so fusion stops at
// these sizes, and a model's compile time grows only as the model does.

/// For the body of one loop, in the units of `code_size`. A guess.
inline constexpr int kLargestBody = 320;
/// For all the loops of a kernel: its stages, or the parts of a concatenation. A guess.
inline constexpr int kLargestKernel = 8 * kLargestBody;

/// Counts the divisions by open sizes whose results vary along `axis`. No vector instruction
/// computes them.
[[nodiscard]] int divisions_along(Expr expr, int axis);

/// Roughly the instructions that `expr` becomes, with vectors along the variable `vector_axis`,
/// which is -1 for none.
[[nodiscard]] int code_size(Expr expr, int vector_axis);
/// The same for a Compute, with vectors along its last output axis.
[[nodiscard]] int code_size(const Graph& graph, const Node& node);

}  // namespace tw
