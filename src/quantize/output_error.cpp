#include "quantize/output_error.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "io/literals.h"

namespace tw::quantize {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

/// What one row adds to the numerator and to the denominator of an error.
struct RowSums {
  double difference = 0;
  double magnitude = 0;
};

/// A complex tensor as its real and imaginary parts; any other as it is.
Tensor as_real(const Tensor& tensor) {
  if (tensor.dtype() != DType::C64 && tensor.dtype() != DType::C128) return tensor;
  Dims dims = tensor.dims();
  dims.push_back(2);
  return Tensor::borrow(tensor.dtype() == DType::C64 ? DType::F32 : DType::F64, dims,
                        tensor.data());
}

double element_at(const Tensor& tensor, int64_t position) {
  return tensor.dtype() == DType::F32 ? tensor.as<float>()[position] : tensor.float_at(position);
}

RowSums compare_elements(const Tensor& got, const Tensor& wanted, int64_t first, int64_t count) {
  RowSums sums;
  for (int64_t i = first; i < first + count; ++i) {
    if (!is_float(wanted.dtype())) {
      const bool same = wanted.dtype() == DType::String
                            ? format_element(got, i) == format_element(wanted, i)
                            : got.at(i) == wanted.at(i);
      sums.difference += same ? 0 : 1;
      sums.magnitude += 1;
      continue;
    }
    const double a = element_at(got, i);
    const double b = element_at(wanted, i);
    if (std::isfinite(a) && std::isfinite(b)) {
      sums.difference += (a - b) * (a - b);
      sums.magnitude += b * b;
    } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
      sums.difference = kUnbounded;
    }
  }
  return sums;
}

OutputError error_of_output(const Answers& got, const Answers& wanted, size_t output) {
  std::vector<RowSums> rows;
  RowSums total;
  bool in_norm = false;
  for (size_t request = 0; request < got.size(); ++request) {
    const Tensor a = as_real(got[request][output]);
    const Tensor b = as_real(wanted[request][output]);
    if (a.dims() != b.dims()) return {kUnbounded, kUnbounded};
    in_norm = is_float(b.dtype());
    const int64_t width = b.rank() > 0 && b.size() > 0 ? b.size() / b.dims()[0] : 1;
    for (int64_t first = 0; first < b.size(); first += width) {
      rows.push_back(compare_elements(a, b, first, width));
      total.difference += rows.back().difference;
      total.magnitude += rows.back().magnitude;
    }
  }
  if (total.difference == 0) return {};
  const double ratio = total.difference / total.magnitude;
  if (!std::isfinite(ratio)) return {kUnbounded, kUnbounded};
  double scatter = 0;
  for (const RowSums& row : rows) scatter += std::pow(row.difference - ratio * row.magnitude, 2);
  const double cautious = ratio + std::sqrt(scatter) / total.magnitude;
  return in_norm ? OutputError{std::sqrt(ratio), std::sqrt(cautious)}
                 : OutputError{ratio, cautious};
}

}  // namespace

std::vector<OutputError> output_errors(const Answers& got, const Answers& wanted) {
  std::vector<OutputError> errors;
  for (size_t output = 0; output < wanted.front().size(); ++output)
    errors.push_back(error_of_output(got, wanted, output));
  return errors;
}

OutputError worst_of(std::span<const OutputError> errors) {
  OutputError worst;
  for (const auto [value, cautious] : errors)
    worst = {std::max(worst.value, value), std::max(worst.cautious, cautious)};
  return worst;
}

}  // namespace tw::quantize
