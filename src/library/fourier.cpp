#include "library/fourier.h"

#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>

#include "library/elements.h"

namespace tw::library {
namespace {

using Complex = std::complex<double>;

/// Without the recovery of infinities that makes `operator*` slow.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

/// exp(-2 pi i numerator / denominator).
Complex turn(size_t numerator, size_t denominator) {
  const double fraction = static_cast<double>(numerator) / static_cast<double>(denominator);
  return std::polar(1.0, -2 * std::numbers::pi * fraction);
}

/// Forward transforms of one length. A power of two is done by radix-2 butterflies. Bluestein's
/// algorithm turns any other length into a convolution, padded to a power of two.
class Transform {
 public:
  explicit Transform(size_t length)
      : padded_(std::has_single_bit(length) ? length : std::bit_ceil(2 * length - 1)) {
    for (size_t k = 0; k < padded_ / 2; ++k) twiddles_.push_back(turn(k, padded_));
    if (padded_ == length) return;
    kernel_.resize(padded_);
    for (size_t k = 0; k < length; ++k) {
      chirp_.push_back(turn(k * k % (2 * length), 2 * length));
      kernel_[k] = kernel_[(padded_ - k) % padded_] =
          std::conj(chirp_[k]) / static_cast<double>(padded_);
    }
    butterflies(kernel_);
  }

  void apply(std::vector<Complex>& row) const {
    if (chirp_.empty()) return butterflies(row);
    for (size_t k = 0; k < chirp_.size(); ++k) row[k] = times(row[k], chirp_[k]);
    row.resize(padded_);
    butterflies(row);
    for (size_t k = 0; k < padded_; ++k) row[k] = std::conj(times(row[k], kernel_[k]));
    butterflies(row);
    row.resize(chirp_.size());
    for (size_t k = 0; k < chirp_.size(); ++k) row[k] = times(std::conj(row[k]), chirp_[k]);
  }

 private:
  void butterflies(std::vector<Complex>& row) const {
    for (size_t k = 1, reversed = 0; k < padded_; ++k) {
      size_t bit = padded_ / 2;
      for (; (reversed & bit) != 0; bit /= 2) reversed ^= bit;
      reversed |= bit;
      if (k < reversed) std::swap(row[k], row[reversed]);
    }
    for (size_t half = 1; half < padded_; half *= 2) {
      const size_t stride = padded_ / (2 * half);
      for (size_t start = 0; start < padded_; start += 2 * half) {
        for (size_t k = 0; k < half; ++k) {
          const Complex odd = times(row[start + half + k], twiddles_[k * stride]);
          row[start + half + k] = row[start + k] - odd;
          row[start + k] += odd;
        }
      }
    }
  }

  size_t padded_;
  std::vector<Complex> twiddles_;
  std::vector<Complex> chirp_;
  std::vector<Complex> kernel_;
};

/// The inverse is the forward transform between two conjugations.
template <typename T>
void transform_rows(const Tensor& x, bool inverse, std::span<T> out) {
  const int64_t length = x.dims()[x.rank() - 2];
  const double sign = inverse ? -1 : 1;
  const double scale = inverse ? 1 / static_cast<double>(length) : 1;
  const Elements<T> in(x);
  const Transform transform(length);
  std::vector<Complex> row(length);
  for (int64_t start = 0; start < x.size(); start += 2 * length) {
    for (int64_t k = 0; k < length; ++k) row[k] = {in[start + 2 * k], sign * in[start + 2 * k + 1]};
    transform.apply(row);
    for (int64_t k = 0; k < length; ++k) {
      out[start + 2 * k] = static_cast<T>(scale * row[k].real());
      out[start + 2 * k + 1] = static_cast<T>(scale * sign * row[k].imag());
    }
  }
}

}  // namespace

void fourier(const LibraryCall& call, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  const Tensor& x = inputs[0];
  outputs[0].reset(x.dtype(), x.dims());
  if (x.size() == 0) return;
  if (x.dtype() == DType::F32) {
    transform_rows(x, call.ints[0] != 0, outputs[0].as<float>());
  } else {
    transform_rows(x, call.ints[0] != 0, outputs[0].as<double>());
  }
}

void complex_parts(const LibraryCall& /*call*/, std::span<const Tensor> inputs,
                   std::span<Tensor> outputs) {
  const Tensor& x = inputs[0];
  Dims dims = x.dims();
  if (x.dtype() == DType::C128) {
    dims.push_back(2);
  } else {
    dims.pop_back();
  }
  outputs[0].reset(x.dtype() == DType::C128 ? DType::F64 : DType::C128, dims);
  std::copy_n(x.data(), x.bytes(), outputs[0].data());
}

}  // namespace tw::library
