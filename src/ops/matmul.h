#pragma once

#include <string_view>
#include <vector>

#include "graph/builder.h"

namespace tw::ops {

// A product is one sum over `load * load`, which is how the compiler recognises it.
// float16 and bfloat16 operands are multiplied and summed in float32.

/// Multiplies the matrices in the last two axes; the axes before them broadcast.
/// As in NumPy, a vector counts as a row on the left and as a column on the right.
[[nodiscard]] Value matmul(Value a, Value b, bool transpose_a = false, bool transpose_b = false);

/// NumPy's einsum, with ellipses, repeated labels, broadcasting and an implicit output.
/// More than two operands are multiplied in pairs, from the left.
[[nodiscard]] Value einsum(std::string_view equation, const std::vector<Value>& operands);

}  // namespace tw::ops
