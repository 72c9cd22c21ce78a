#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/tensor.h"

namespace tw {

/// A floating-point number may be off by `absolute + relative * |expected|`. What is absent is
/// 1e-4 and 1e-3, or more for the 16-bit types.
struct Tolerance {
  std::optional<double> relative;
  std::optional<double> absolute;
};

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

/// For a tensor inside a model, whose scale is arbitrary: a sum of large terms that cancel is off
/// by a share of those terms. So the absolute part grows with the tensor's root mean square.
[[nodiscard]] Tolerance scaled_to(const Tensor& expected, Tolerance tolerance);

/// A complex tensor as real numbers, with a last axis of two. Any other as it is.
[[nodiscard]] Tensor as_reals(const Tensor& tensor);

/// The subscripts of a flat position.
[[nodiscard]] Dims subscripts_of(int64_t position, const Dims& dims);

}  // namespace tw
