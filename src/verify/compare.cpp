#include "verify/compare.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "base/text.h"
#include "io/literals.h"

namespace tw {
namespace {

/// One rounding to a 16-bit type is already past the usual tolerance. The factors are guesses.
double looseness_of(DType dtype) {
  if (dtype == DType::BF16) return 50;
  return dtype == DType::F16 ? 10 : 1;
}

double relative_part(const Tolerance& tolerance, DType dtype) {
  return tolerance.relative.value_or(1e-3 * looseness_of(dtype));
}

double absolute_part(const Tolerance& tolerance, DType dtype) {
  return tolerance.absolute.value_or(1e-4 * looseness_of(dtype));
}

double real_at(const Tensor& tensor, int64_t position) {
  return convert(tensor.at(position), tensor.dtype(), DType::F64).as_float();
}

bool same_element(const Tensor& actual, const Tensor& expected, int64_t position) {
  if (actual.dtype() == DType::String)
    return string_at(actual, position) == string_at(expected, position);
  // Doubles cannot tell large integers apart, and their bits cannot tell -1 from 2^64 - 1.
  return real_at(actual, position) == real_at(expected, position) &&
         (is_float(expected.dtype()) || actual.at(position) == expected.at(position));
}

std::string shown_element(const Tensor& tensor, int64_t position) {
  const std::string text = format_element(tensor, position);
  return tensor.dtype() == DType::String ? quote(text) : text;
}

Comparison compare_elements(const Tensor& actual, const Tensor& expected,
                            const Tolerance& tolerance) {
  const double relative = relative_part(tolerance, actual.dtype());
  const double absolute = absolute_part(tolerance, actual.dtype());
  Comparison comparison;
  const auto is_close = [&](double got, double wanted) {
    if (!std::isfinite(got) || !std::isfinite(wanted))
      return got == wanted || (std::isnan(got) && std::isnan(wanted));
    comparison.largest_error = std::max(comparison.largest_error, std::abs(got - wanted));
    return std::abs(got - wanted) <= absolute + relative * std::abs(wanted);
  };
  int64_t first = 0;
  for (int64_t i = 0; i < actual.size(); ++i) {
    const bool right = is_float(actual.dtype()) ? is_close(real_at(actual, i), real_at(expected, i))
                                                : same_element(actual, expected, i);
    if (!right && comparison.wrong++ == 0) first = i;
  }
  if (comparison.wrong == 0) return comparison;
  comparison.difference =
      cat(comparison.wrong, " of ", actual.size(), " wrong; ", subscripts_of(first, actual.dims()),
          " is ", shown_element(actual, first), ", not ", shown_element(expected, first));
  return comparison;
}

}  // namespace

Comparison compare_tensors(const Tensor& actual, const Tensor& expected,
                           const Tolerance& tolerance) {
  const Tensor got = as_reals(actual);
  const Tensor wanted = as_reals(expected);
  const bool same_kind = (actual.dtype() == DType::String) == (expected.dtype() == DType::String);
  if (same_kind && actual.dims() == expected.dims() && got.dims() == wanted.dims())
    return compare_elements(got, wanted, tolerance);
  return {.wrong = actual.size(),
          .difference = cat("is ", actual.dtype(), actual.dims(), ", not ", expected.dtype(),
                            expected.dims())};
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

Dims subscripts_of(int64_t position, const Dims& dims) {
  Dims subscripts(dims.size());
  for (size_t axis = dims.size(); axis-- > 0; position /= dims[axis])
    subscripts[axis] = position % dims[axis];
  return subscripts;
}

}  // namespace tw
