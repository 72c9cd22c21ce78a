#pragma once

#include "library/definition.h"

namespace tw::library {

/// How a new value meets the one in place. Integers wrap; Min and Max propagate NaN.
/// LogSum is log(exp(a) + exp(b)).
enum class Combine : uint8_t { Replace, Sum, Product, Min, Max, LogSum };

/// (target, rows, updates) -> the target with row `rows[k]` combined with row `k` of the updates,
/// for each k in order. A negative row is dropped.
template <Combine kHow>
void scatter(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (x) -> its running totals. ints: axis, exclusive, reverse.
template <Combine kHow>
void cumulative(const LibraryCall& call, Inputs inputs, Outputs outputs);
[[nodiscard]] Tasks cumulative_tasks(const LibraryCall& call, InputShapes shapes);

}  // namespace tw::library
