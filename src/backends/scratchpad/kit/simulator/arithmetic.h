// The vector unit and the matrix unit, for the emulations of both vendors' APIs.
#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <string>
#include <type_traits>

#include "machine.h"
#include "tables/table.h"

/// Declares `row`: the table's, for the function that this is in.
#define SIM_ROW(type) \
  [[maybe_unused]] static const intrinsics::Row& row = sim::listed(__func__, type)

namespace sim {

// Types as the tables name them.
template <typename T>
inline constexpr const char* kTypeName = std::is_same_v<T, float>      ? "f32"
                                         : std::is_same_v<T, Half>     ? "f16"
                                         : std::is_same_v<T, int32_t>  ? "i32"
                                         : std::is_same_v<T, uint32_t> ? "u32"
                                         : std::is_same_v<T, int8_t>   ? "i8"
                                         : std::is_same_v<T, uint8_t>  ? "u8"
                                                                       : "char";
inline std::string types_of(const std::string& operand, const std::string& result) {
  return operand == result ? operand : operand + '>' + result;
}

// What instructions do to each element.

inline float wrapping(float x) { return x; }
inline uint32_t wrapping(int32_t x) { return x; }

inline float unordered(intrinsics::Nan nan, float a, float b) {
  if (nan == intrinsics::kUnstated) return std::isnan(a) ? b : a;
  return nan == intrinsics::kKeepsFirst ? a : a + b;
}
inline float larger(intrinsics::Nan nan, float a, float b) {
  return std::isunordered(a, b) ? unordered(nan, a, b) : std::max(a, b);
}
inline float smaller(intrinsics::Nan nan, float a, float b) {
  return std::isunordered(a, b) ? unordered(nan, a, b) : std::min(a, b);
}

float to_float(Half x);
template <typename T>
float to_float(T x) {
  return static_cast<float>(x);
}

Half nearest_half(float x);
/// An integer is truncated and saturates, and a NaN gives 0.
template <typename T>
T from_float(float x) {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_integral_v<T>) {
    return std::isnan(x) ? 0 : static_cast<T>(std::clamp<double>(x, Limits::min(), Limits::max()));
  } else if constexpr (std::is_same_v<T, Half>) {
    return nearest_half(x);
  } else {
    return x;
  }
}

// The vector unit.

/// Fails if the running core has none. Each vendor's emulation defines it.
void require_vector_unit();

struct Operand {
  const void* start = nullptr;
  int64_t element_bytes = 0;
};
/// Checks an instruction on `count` elements, and takes its time. `to` may be empty.
void start_vector(const intrinsics::Row& row, Operand to, std::initializer_list<Operand> from,
                  int64_t count);

template <typename To, typename From, typename Function>
void map(const intrinsics::Row& row, To* to, const From* a, const From* b, int count,
         Function function) {
  start_vector(row, {to, sizeof(To)}, {{a, sizeof(From)}, {b == a ? nullptr : b, sizeof(From)}},
               count);
  for (int i = 0; i < count; ++i) to[i] = function(a[i], b[i]);
}

template <typename To, typename From>
void convert(const intrinsics::Row& row, To* to, const From* from, int count) {
  map(row, to, from, from, count, [](From x, From) { return from_float<To>(to_float(x)); });
}

// The matrix unit.

/// Row-major, with rows `stride` elements apart.
struct Matrix {
  const void* start;
  int64_t stride;
};
/// Factors of 4, 2 and 1 bytes are float, half and int8. Sums are float, or else int32.
void multiply(Matrix to, bool has_integer_sums, Matrix left, Matrix right, int64_t factor_bytes,
              int64_t rows, int64_t depth, int64_t columns);
/// Narrower factors are taken to be faster in proportion.
double product_ns(int64_t rows, int64_t depth, int64_t columns, int64_t factor_bytes);

}  // namespace sim
