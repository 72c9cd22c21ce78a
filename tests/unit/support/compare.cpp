#include "support/compare.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "graph/interpreter.h"

namespace tw::test {
namespace {

/// Describes the first difference, if there is one.
std::string difference(const Tensor& expected, const Tensor& actual, double tolerance) {
  if (expected.dtype() != actual.dtype() || expected.dims() != actual.dims()) {
    return cat("is ", actual.dtype(), actual.dims(), ", not ", expected.dtype(), expected.dims());
  }
  if (!is_float(expected.dtype())) {
    const auto* end = expected.data() + expected.bytes();
    const auto* byte = std::mismatch(expected.data(), end, actual.data()).first;
    if (byte == end) return "";
    return cat("differs at position ", (byte - expected.data()) / byte_size(expected.dtype()),
               " of ", expected.dims());
  }
  const std::vector<double> wanted = values_of(expected);
  double scale = 1;
  for (const double value : wanted)
    scale = std::isfinite(value) ? std::max(scale, std::fabs(value)) : scale;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double got = actual.float_at(i);
    if (got == wanted[i] || std::fabs(got - wanted[i]) <= tolerance * scale ||
        (std::isnan(got) && std::isnan(wanted[i])))
      continue;
    return cat("has ", got, ", not ", wanted[i], ", at position ", i, " of ", expected.dims());
  }
  return "";
}

}  // namespace

Tensors interpret(const Graph& graph, const Tensors& inputs) {
  Tensors outputs;
  make_interpreter(graph)->run(inputs, outputs);
  return outputs;
}

Tensor floats(Dims dims, const std::vector<double>& values) {
  return Tensor::of_floats(DType::F32, std::move(dims), values);
}

Tensor ints(Dims dims, const std::vector<int64_t>& values) {
  return Tensor::of_ints(DType::I64, std::move(dims), values);
}

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = tensor.float_at(i);
  return values;
}

testing::AssertionResult same_results(const Tensors& expected, const Tensors& actual,
                                      double tolerance) {
  if (expected.size() != actual.size())
    return testing::AssertionFailure() << "the number of outputs differs";
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string problem = difference(expected[i], actual[i], tolerance);
    if (!problem.empty()) return testing::AssertionFailure() << "output " << i << ' ' << problem;
  }
  return testing::AssertionSuccess();
}

}  // namespace tw::test
