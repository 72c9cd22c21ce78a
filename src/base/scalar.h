#pragma once

#include <bit>
#include <cstdint>

#include "base/dtype.h"

namespace tw {

/// One element of any type up to 8 bytes, widened: floating-point types to a double, all others
/// to an int64 (U64, C64 and String keep their bits). The type travels separately.
class Scalar {
 public:
  constexpr Scalar() = default;
  [[nodiscard]] static constexpr Scalar of_int(int64_t value) { return Scalar(value); }
  [[nodiscard]] static constexpr Scalar of_float(double value) {
    return Scalar(std::bit_cast<int64_t>(value));
  }
  [[nodiscard]] constexpr int64_t as_int() const { return bits_; }
  [[nodiscard]] constexpr double as_float() const { return std::bit_cast<double>(bits_); }
  constexpr bool operator==(const Scalar&) const = default;

 private:
  explicit constexpr Scalar(int64_t bits) : bits_(bits) {}
  int64_t bits_ = 0;
};

[[nodiscard]] Scalar load_scalar(DType dtype, const void* address);
void store_scalar(DType dtype, Scalar value, void* address);

/// Rounds to the nearest value of a floating-point type, ties to even.
[[nodiscard]] double round_to(DType dtype, double value);

/// Wraps into the range of an integer type. Bool keeps the lowest bit.
[[nodiscard]] int64_t wrap_to(DType dtype, int64_t value);

/// Converts between numeric types and Bool. Floats truncate to integers as x86-64 does: through
/// int32 (int64 for U32 and wider), where NaN and overflow give the minimum, and then they wrap.
[[nodiscard]] Scalar convert(Scalar value, DType from, DType to);

/// The ends of a type's range: infinities for floating-point types.
[[nodiscard]] Scalar lowest(DType dtype);
[[nodiscard]] Scalar highest(DType dtype);

}  // namespace tw
