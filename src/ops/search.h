#pragma once

#include "ops/arguments.h"

namespace tw::ops {

// Operators that order or pick elements by value. Positions and counts are I64.
// NaN sorts above every number, and equal elements keep their order.

struct Ranked {
  Value values;
  Value positions;
};

/// The `k` greatest or least elements along `axis`, best first. With all of them, it is a sort.
[[nodiscard]] Ranked top_k(Value x, Expr k, int64_t axis, bool greatest);

struct Distinct {
  Value values;
  Value first_positions;  ///< Where in the input each value first occurs.
  Value inverse;          ///< For each input slice, its position in `values`.
  Value counts;
};

/// The distinct slices along `axis`: ascending if `sorted`, or else in order of first appearance.
[[nodiscard]] Distinct unique(Value x, int64_t axis, bool sorted);

/// Compares elements, with broadcasting. Unlike `binary`, it also takes strings.
[[nodiscard]] Value equal(Value a, Value b);

/// The subscripts of the elements that are not zero, in row-major order: [count, rank].
[[nodiscard]] Value nonzero(Value x);

/// The slices along `axis` at which the vector `mask` is true. The mask may be the shorter.
[[nodiscard]] Value compress(Value x, Value mask, int64_t axis);

}  // namespace tw::ops
