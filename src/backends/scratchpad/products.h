#pragma once

#include "backends/scratchpad/dialect.h"
#include "backends/scratchpad/phase.h"

namespace tw::scratchpad {

/// Sets a Gemm's `left`, `right` and `longest_run`. Half and int8 factors stay narrow if the matrix
/// unit takes them. Otherwise they are widened to float32, which changes no product.
void choose_factors(Phase& gemm, const Dialect& dialect);

/// A Gemm as launches, for a matrix unit that is a core of its own and reaches only main memory:
///
/// 1. a copy of each factor that is no plain matrix there, as a convolution's windows are not;
/// 2. the Cube phase;
/// 3. the epilogue, unless the product is the result as it stands.
///
/// They pass their results on in workspaces, which are added to `buffers`.
[[nodiscard]] std::vector<Phase> around_cube(const Phase& gemm, const Dialect& dialect,
                                             std::vector<Buffer>& buffers);

}  // namespace tw::scratchpad
