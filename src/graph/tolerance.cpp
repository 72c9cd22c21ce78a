#include "graph/tolerance.h"

#include <algorithm>
#include <cmath>

namespace tw {
namespace {

/// One rounding to a 16-bit type is already past the usual tolerance. The factors are guesses.
double looseness_of(DType dtype) {
  if (dtype == DType::BF16) return 50;
  return dtype == DType::F16 ? 10 : 1;
}

}  // namespace

double relative_part(const Tolerance& tolerance, DType dtype) {
  return tolerance.relative.value_or(1e-3 * looseness_of(dtype));
}

double absolute_part(const Tolerance& tolerance, DType dtype) {
  return tolerance.absolute.value_or(1e-4 * looseness_of(dtype));
}

Tolerance scaled_to(const Tensor& expected, Tolerance tolerance) {
  const Tensor reals = as_reals(expected);
  if (!is_float(reals.dtype()) || reals.size() == 0) return tolerance;
  // A mask adds a number such as -1e9 to some elements, which must not excuse the others.
  constexpr double kLargestCounted = 1e6;  // A guess.
  double squares = 0;
  for (int64_t i = 0; i < reals.size(); ++i) {
    const double value = reals.float_at(i);
    if (std::abs(value) < kLargestCounted) squares += value * value;
  }
  const double scale = std::sqrt(squares / static_cast<double>(reals.size()));
  tolerance.absolute = absolute_part(tolerance, reals.dtype()) * std::max(1.0, scale);
  return tolerance;
}

Tensor as_reals(const Tensor& tensor) {
  if (tensor.dtype() != DType::C64 && tensor.dtype() != DType::C128) return tensor;
  Dims dims = tensor.dims();
  dims.push_back(2);
  return Tensor::borrow(tensor.dtype() == DType::C64 ? DType::F32 : DType::F64, dims, tensor.data(),
                        std::make_shared<const Tensor>(tensor));
}

}  // namespace tw
