#include "library/linear_algebra.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace tw::library {
namespace {

/// One of a tensor's matrices, changed in place.
class Matrix {
 public:
  Matrix(Tensor& tensor, int64_t number)
      : rows_(tensor.dims()[tensor.rank() - 2]),
        columns_(tensor.dims().back()),
        data_(tensor.as<double>().data() + number * rows_ * columns_) {}

  [[nodiscard]] int64_t rows() const { return rows_; }
  [[nodiscard]] std::span<double> operator[](int64_t row) const {
    return {data_ + row * columns_, static_cast<size_t>(columns_)};
  }

  void swap_rows(int64_t a, int64_t b) const { std::ranges::swap_ranges((*this)[a], (*this)[b]); }
  void subtract_row(int64_t target, int64_t source, double factor) const {
    for (int64_t k = 0; k < columns_; ++k) (*this)[target][k] -= factor * (*this)[source][k];
  }

 private:
  int64_t rows_;
  int64_t columns_;
  double* data_;
};

std::span<const int64_t> batch_dims(const Tensor& tensor) {
  return std::span(tensor.dims()).first(tensor.rank() - 2);
}

void copy_into(Tensor& target, const Tensor& source) {
  target.reset(source.dtype(), source.dims());
  std::copy_n(source.data(), source.bytes(), target.data());
}

/// Makes `a` upper triangular by Gaussian elimination with partial pivoting, and does the same to
/// the rows of `companion`, if any. Returns the sign of the permutation, or 0 if `a` is singular.
double eliminate(const Matrix& a, const Matrix* companion) {
  double sign = 1;
  for (int64_t k = 0; k < a.rows(); ++k) {
    int64_t pivot = k;
    for (int64_t row = k + 1; row < a.rows(); ++row) {
      if (std::abs(a[row][k]) > std::abs(a[pivot][k])) pivot = row;
    }
    if (a[pivot][k] == 0) return 0;
    if (pivot != k) {
      sign = -sign;
      a.swap_rows(pivot, k);
      if (companion != nullptr) companion->swap_rows(pivot, k);
    }
    for (int64_t row = k + 1; row < a.rows(); ++row) {
      const double factor = a[row][k] / a[k][k];
      a.subtract_row(row, k, factor);
      if (companion != nullptr) companion->subtract_row(row, k, factor);
    }
  }
  return sign;
}

}  // namespace

void solve(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  copy_into(outputs[0], inputs[1]);
  if (outputs[0].size() == 0) return;
  Tensor matrices = inputs[0].clone();
  for (int64_t number = 0; number < element_count(batch_dims(matrices)); ++number) {
    const Matrix a(matrices, number);
    const Matrix x(outputs[0], number);
    if (eliminate(a, &x) == 0) {
      throw UserError(cat("matrix ", number, " is not invertible"),
                      "check the inputs that it comes from");
    }
    for (int64_t row = a.rows() - 1; row >= 0; --row) {
      for (int64_t k = row + 1; k < a.rows(); ++k) x.subtract_row(row, k, a[row][k]);
      for (double& element : x[row]) element /= a[row][row];
    }
  }
}

void log_determinant(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  Tensor matrices = inputs[0].clone();
  for (Tensor& output : outputs) output.reset(DType::F64, batch_dims(matrices));
  for (int64_t number = 0; number < outputs[0].size(); ++number) {
    const Matrix a(matrices, number);
    double sign = eliminate(a, nullptr);
    double logarithm = 0;
    for (int64_t k = 0; k < a.rows(); ++k) {
      if (a[k][k] < 0) sign = -sign;
      logarithm += std::log(std::abs(a[k][k]));
    }
    outputs[0].as<double>()[number] = sign;
    outputs[1].as<double>()[number] = logarithm;
  }
}

void cholesky(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  copy_into(outputs[0], inputs[0]);
  if (outputs[0].size() == 0) return;
  for (int64_t number = 0; number < element_count(batch_dims(inputs[0])); ++number) {
    const Matrix lower(outputs[0], number);
    for (int64_t row = 0; row < lower.rows(); ++row) {
      for (int64_t column = 0; column <= row; ++column) {
        double rest = lower[row][column];
        for (int64_t k = 0; k < column; ++k) rest -= lower[row][k] * lower[column][k];
        lower[row][column] = column == row ? std::sqrt(rest) : rest / lower[column][column];
      }
      std::ranges::fill(lower[row].subspan(row + 1), 0);
    }
  }
}

}  // namespace tw::library
