#pragma once

#include <span>

#include "base/tensor.h"
#include "expr/sizes.h"
#include "graph/graph.h"

namespace tw {

/// Evaluates a tensor expression of shape `dims`. This defines what a Compute node means.
///
/// Every operation rounds as `apply` does. A reduction folds its terms in row-major order, in
/// double precision for floating-point types, and rounds once. A failed check is a UserError, and
/// a read out of range that no Guard masks is an InternalError. A result that is only a reshaped
/// input may share its memory.
[[nodiscard]] Tensor evaluate(const Compute& compute, const Dims& dims,
                              std::span<const Tensor> inputs, const Sizes& sizes);

}  // namespace tw
