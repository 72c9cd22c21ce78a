#pragma once

#include <optional>

#include "base/tensor.h"

namespace tw {

/// How far a result may be from the reference interpreter's. A floating-point number may be off by
/// `absolute + relative * |expected|`. What is absent is 1e-4 and 1e-3, or more for the 16-bit
/// types.
struct Tolerance {
  std::optional<double> relative;
  std::optional<double> absolute;
};

[[nodiscard]] double relative_part(const Tolerance& tolerance, DType dtype);
[[nodiscard]] double absolute_part(const Tolerance& tolerance, DType dtype);

/// For a tensor inside a model, whose scale is arbitrary: a sum of large terms that cancel is off
/// by a share of those terms. So the absolute part grows with the tensor's root mean square.
[[nodiscard]] Tolerance scaled_to(const Tensor& expected, Tolerance tolerance);

/// A complex tensor as real numbers, with a last axis of two. Any other as it is.
[[nodiscard]] Tensor as_reals(const Tensor& tensor);

}  // namespace tw
