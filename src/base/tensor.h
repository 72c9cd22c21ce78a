#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "base/scalar.h"

namespace tw {

using Dims = std::vector<int64_t>;

/// Limits that no real model comes near. Past them a model or input is refused before allocating.
inline constexpr int kMaxRank = 16;
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 40;

/// The product of `dims`. Throws UserError if a size is negative or the product is past the limit.
[[nodiscard]] int64_t element_count(std::span<const int64_t> dims);

/// Uninitialised memory, aligned to a cache line, and to a huge page when large.
/// Throws UserError if the machine does not have that much.
[[nodiscard]] std::shared_ptr<std::byte> allocate_bytes(int64_t bytes);

/// A dense row-major array. Copies share their elements, which may be unaligned when borrowed.
class Tensor {
 public:
  Tensor() = default;

  /// Allocates uninitialised elements.
  Tensor(DType dtype, Dims dims);

  [[nodiscard]] static Tensor zeros(DType dtype, Dims dims);
  [[nodiscard]] static Tensor of_ints(DType dtype, Dims dims, std::span<const int64_t> values);
  [[nodiscard]] static Tensor of_floats(DType dtype, Dims dims, std::span<const double> values);

  /// Wraps memory without copying it. `owner` keeps it alive; without one, the caller must.
  [[nodiscard]] static Tensor borrow(DType dtype, Dims dims, const void* data,
                                     std::shared_ptr<const void> owner = nullptr);

  /// Gives this tensor another type and shape, with unspecified elements. Allocates nothing if it
  /// is the only owner of a large enough allocation.
  void reset(DType dtype, std::span<const int64_t> dims);

  /// Points this tensor at memory that the caller keeps alive, without allocating.
  void rebind(DType dtype, std::span<const int64_t> dims, const void* data);

  /// The same, for a result: a `reset` to as many bytes keeps this memory.
  void lend(DType dtype, std::span<const int64_t> dims, void* data);

  [[nodiscard]] Tensor clone() const;
  /// The same elements under another shape of equal size.
  [[nodiscard]] Tensor reshaped(Dims dims) const;

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Dims& dims() const { return dims_; }
  [[nodiscard]] int rank() const { return static_cast<int>(dims_.size()); }
  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] int64_t bytes() const { return size_ * byte_size(dtype_); }

  [[nodiscard]] const std::byte* data() const { return data_; }
  [[nodiscard]] std::byte* data() { return data_; }

  /// The elements as `T`. Requires them to be aligned for it, as allocated ones are.
  template <typename T>
  [[nodiscard]] std::span<const T> as() const {
    return {reinterpret_cast<const T*>(data_), static_cast<size_t>(bytes()) / sizeof(T)};
  }
  template <typename T>
  [[nodiscard]] std::span<T> as() {
    return {reinterpret_cast<T*>(data_), static_cast<size_t>(bytes()) / sizeof(T)};
  }

  // Access by flat position, for code where speed does not matter.
  [[nodiscard]] Scalar at(int64_t position) const;
  [[nodiscard]] int64_t int_at(int64_t position) const;
  [[nodiscard]] double float_at(int64_t position) const;
  [[nodiscard]] std::vector<int64_t> to_ints() const;
  void set(int64_t position, Scalar value);

 private:
  static constexpr int64_t kLent = -2;  ///< As a capacity.

  DType dtype_ = DType::F32;
  Dims dims_;
  int64_t size_ = 0;
  std::byte* data_ = nullptr;
  int64_t capacity_ = -1;  ///< Bytes allocated; negative for borrowed memory.
  std::shared_ptr<const void> owner_;
};

}  // namespace tw
