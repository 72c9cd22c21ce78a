#pragma once

#include <cstdint>
#include <string>

#include "base/tensor.h"
#include "graph/tolerance.h"

namespace tw {

struct Comparison {
  int64_t wrong = 0;         ///< Elements. All of them, if the shapes differ.
  double largest_error = 0;  ///< Between finite floating-point numbers, right or wrong.
  std::string difference;    ///< In words, with the first wrong element. Empty if they agree.

  [[nodiscard]] bool agrees() const { return difference.empty(); }
};

/// Numbers are compared by value, whatever their types. If `actual` holds no floating-point
/// numbers, they must be equal. A NaN agrees with a NaN, and an infinity with itself.
[[nodiscard]] Comparison compare_tensors(const Tensor& actual, const Tensor& expected,
                                         const Tolerance& tolerance);

/// The subscripts of a flat position.
[[nodiscard]] Dims subscripts_of(int64_t position, const Dims& dims);

}  // namespace tw
