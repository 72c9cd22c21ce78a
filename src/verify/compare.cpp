#include "verify/compare.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "base/text.h"
#include "io/literals.h"

namespace tw {
namespace {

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

Dims subscripts_of(int64_t position, const Dims& dims) {
  Dims subscripts(dims.size());
  for (size_t axis = dims.size(); axis-- > 0; position /= dims[axis])
    subscripts[axis] = position % dims[axis];
  return subscripts;
}

}  // namespace tw
