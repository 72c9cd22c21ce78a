#pragma once

#include <gtest/gtest.h>

#include <span>
#include <vector>

#include "base/executable.h"
#include "graph/graph.h"

namespace tw::test {

using Tensors = std::vector<Tensor>;

/// Runs a graph on the reference interpreter.
[[nodiscard]] Tensors interpret(const Graph& graph, const Tensors& inputs);

/// A float32 tensor, and an int64 one.
[[nodiscard]] Tensor floats(Dims dims, const std::vector<double>& values);
[[nodiscard]] Tensor ints(Dims dims, const std::vector<int64_t>& values);
[[nodiscard]] std::vector<double> values_of(const Tensor& tensor);

/// Types, shapes, integers, NaNs and infinities must be equal. Other numbers may differ by
/// `tolerance` times the largest magnitude in their tensor, or times 1 if that is more.
[[nodiscard]] testing::AssertionResult same_results(const Tensors& expected, const Tensors& actual,
                                                    double tolerance = 1e-4);

}  // namespace tw::test
