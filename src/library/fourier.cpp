#include "library/fourier.h"

#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>
#include <optional>
#include <unsupported/Eigen/FFT>

#include "base/error.h"
#include "library/elements.h"

namespace tw::library {
namespace {

using Complex = std::complex<double>;

constexpr int64_t kLongestTransform = 1 << 28;  ///< Eigen keeps twice the padded length in an int.

/// Whether Eigen has a butterfly for every prime factor. It is quadratic in any other.
bool has_only_small_factors(size_t length) {
  for (const size_t prime : {2, 3, 5}) {
    while (length % prime == 0) length /= prime;
  }
  return length == 1;
}

/// Forward transforms of one length. Bluestein's algorithm turns a length with a large prime factor
/// into a convolution, padded to a power of two.
class Transform {
 public:
  explicit Transform(size_t length)
      : spectrum_(has_only_small_factors(length) ? length : std::bit_ceil(2 * length - 1)) {
    const size_t padded = spectrum_.size();
    if (padded == length) return;
    kernel_.resize(padded);
    for (size_t k = 0; k < length; ++k) {
      const double angle = static_cast<double>(k * k % (2 * length)) / static_cast<double>(length);
      chirp_.push_back(std::polar(1.0, -std::numbers::pi * angle));
      kernel_[k] = kernel_[(padded - k) % padded] =
          std::conj(chirp_[k]) / static_cast<double>(padded);
    }
    run_fft(kernel_);
  }

  [[nodiscard]] int64_t length() const { return std::ssize(chirp_.empty() ? spectrum_ : chirp_); }

  void apply(std::vector<Complex>& row) {
    if (chirp_.empty()) return run_fft(row);
    for (size_t k = 0; k < chirp_.size(); ++k) row[k] *= chirp_[k];
    row.resize(kernel_.size());
    run_fft(row);
    for (size_t k = 0; k < kernel_.size(); ++k) row[k] = std::conj(row[k] * kernel_[k]);
    run_fft(row);
    row.resize(chirp_.size());
    for (size_t k = 0; k < chirp_.size(); ++k) row[k] = std::conj(row[k]) * chirp_[k];
  }

 private:
  void run_fft(std::vector<Complex>& row) {
    if (row.size() == 1) return;  // Eigen 3.4 crashes on it.
    fft_.fwd(spectrum_.data(), row.data(), std::ssize(row));
    row.swap(spectrum_);
  }

  std::vector<Complex> spectrum_;
  Eigen::FFT<double> fft_;
  std::vector<Complex> chirp_;
  std::vector<Complex> kernel_;
};

/// The inverse is the forward transform between two conjugations.
template <typename T>
void transform_rows(const Tensor& x, bool inverse, std::span<T> out) {
  const int64_t length = x.dims()[x.rank() - 2];
  if (length > kLongestTransform) {
    throw UserError(cat("an FFT of length ", length, " exceeds the limit of ", kLongestTransform),
                    "split the signal into frames");
  }
  const double sign = inverse ? -1 : 1;
  const double scale = inverse ? 1 / static_cast<double>(length) : 1;
  const Elements<T> in(x);
  // A call that is cut into tasks would otherwise prepare the transform for each of them.
  constexpr int64_t kLongestKept = 1 << 14;  // A guess.
  thread_local std::optional<Transform> kept;
  std::optional<Transform> own;
  std::optional<Transform>& transform = length <= kLongestKept ? kept : own;
  if (!transform || transform->length() != length) transform.emplace(length);
  std::vector<Complex> row(length);
  for (int64_t start = 0; start < x.size(); start += 2 * length) {
    for (int64_t k = 0; k < length; ++k) row[k] = {in[start + 2 * k], sign * in[start + 2 * k + 1]};
    transform->apply(row);
    for (int64_t k = 0; k < length; ++k) {
      out[start + 2 * k] = static_cast<T>(scale * row[k].real());
      out[start + 2 * k + 1] = static_cast<T>(scale * sign * row[k].imag());
    }
  }
}

}  // namespace

void fourier(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Tensor& x = inputs[0];
  outputs[0].reset(x.dtype(), x.dims());
  if (x.size() == 0) return;
  if (x.dtype() == DType::F32) {
    transform_rows(x, call.ints[0] != 0, outputs[0].as<float>());
  } else {
    transform_rows(x, call.ints[0] != 0, outputs[0].as<double>());
  }
}

void complex_parts(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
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
