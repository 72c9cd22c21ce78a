#include "arithmetic.h"

#include <vector>

#include "state.h"

namespace sim {
namespace {

constexpr int64_t kRun = 32;  ///< Columns that are multiplied together.

/// Copies a part of a matrix to `to`, whose rows are `stride` apart.
void widen(float* to, int64_t stride, Matrix from, int64_t bytes, int64_t first, int64_t rows,
           int64_t columns) {
  const auto copy = [&](const auto* start) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t j = 0; j < columns; ++j)
        to[row * stride + j] = to_float(start[first + row * from.stride + j]);
    }
  };
  if (bytes == 4) copy(static_cast<const float*>(from.start));
  if (bytes == 2) copy(static_cast<const Half*>(from.start));
  if (bytes == 1) copy(static_cast<const int8_t*>(from.start));
}

/// A row times `kRun` columns. As in a matrix unit, a few products at a time join each sum.
void multiply_run(float* __restrict sums, const float* left, const float* right, int64_t depth) {
  constexpr int64_t kTermsAtOnce = 8;
  std::fill_n(sums, kRun, 0.0F);
  for (int64_t k = 0; k < depth;) {
    float parts[kRun] = {};
    for (const int64_t end = std::min(k + kTermsAtOnce, depth); k < end; ++k) {
      for (int j = 0; j < kRun; ++j) parts[j] += left[k] * right[k * kRun + j];
    }
    for (int j = 0; j < kRun; ++j) sums[j] += parts[j];
  }
}

}  // namespace

float to_float(Half x) {
  static const std::vector<float> sizes = [] {
    std::vector<float> all(0x8000, NAN);
    for (int bits = 0; bits < 0x7c00; ++bits) {
      const int digits = bits % 0x400 + (bits < 0x400 ? 0 : 0x400);
      all[bits] = std::ldexp(static_cast<float>(digits), std::max(bits / 0x400, 1) - 25);
    }
    all[0x7c00] = INFINITY;
    return all;
  }();
  return x.bits < 0x8000 ? sizes[x.bits] : -sizes[x.bits - 0x8000];
}

Half nearest_half(float x) {
  const float size = std::fabs(x);
  int bits = std::isnan(x) ? 0x7e00 : 0x7c00;
  if (size < 65520) {
    const int exponent = std::max(std::ilogb(size), -14);
    bits =
        (exponent + 14) * 0x400 + static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  }
  return {static_cast<uint16_t>(bits + (std::signbit(x) ? 0x8000 : 0))};
}

void start_vector(const intrinsics::Row& row, Operand to, std::initializer_list<Operand> from,
                  int64_t count) {
  constexpr double kStartNs = 10;
  require_vector_unit();
  if (count <= 0) fail("a vector of %ld elements", count);
  int64_t widest = to.element_bytes;
  for (const Operand operand : from) widest = std::max(widest, operand.element_bytes);
  // The rate is for floats, and a bit operation counts bytes.
  const int64_t words = widest == 0 ? count : count * widest / 4;
  totals.vector_work += words;
  issue(kVector, kStartNs + static_cast<double>(words) / kChip.vector_floats_per_ns);
  require_aligned("a vector", to.start, count * widest, row.alignment);
  const auto* const result = static_cast<const char*>(to.start);
  for (const Operand operand : from) {
    const auto* const start = static_cast<const char*>(operand.start);
    if (start == nullptr) continue;
    const int64_t bytes = count * operand.element_bytes;
    require_aligned("a vector", start, 0, row.alignment);
    touch(kVector, {kLocal, start, bytes}, false);
    const bool is_in_place = start == result && operand.element_bytes == to.element_bytes;
    if (!is_in_place && start < result + count * to.element_bytes && result < start + bytes)
      fail("a result overlaps its operand");
  }
  if (result != nullptr) touch(kVector, {kLocal, result, count * to.element_bytes}, true);
}

void multiply(Matrix to, bool has_integer_sums, Matrix left, Matrix right, int64_t factor_bytes,
              int64_t rows, int64_t depth, int64_t columns) {
  constexpr int64_t kExactTerms = 1024;  // So many products of bytes fit a float's digits.
  totals.matrix_work += rows * depth * columns;
  std::vector<float> a(rows * depth);
  std::vector<float> b(depth * kRun);
  widen(a.data(), depth, left, factor_bytes, 0, rows, depth);
  for (int64_t first = 0; first < columns; first += kRun) {
    const int64_t width = std::min(kRun, columns - first);
    widen(b.data(), kRun, right, factor_bytes, first, depth, width);
    for (int64_t row = 0; row < rows; ++row) {
      char* const results =
          static_cast<char*>(const_cast<void*>(to.start)) + 4 * (row * to.stride + first);
      float sums[kRun];
      if (!has_integer_sums) {
        multiply_run(sums, &a[row * depth], b.data(), depth);
        std::copy_n(sums, width, reinterpret_cast<float*>(results));
        continue;
      }
      uint32_t whole[kRun] = {};
      for (int64_t k = 0; k < depth; k += kExactTerms) {
        multiply_run(sums, &a[row * depth + k], &b[k * kRun], std::min(kExactTerms, depth - k));
        for (int j = 0; j < kRun; ++j) whole[j] += static_cast<int32_t>(sums[j]);
      }
      std::copy_n(whole, width, reinterpret_cast<uint32_t*>(results));
    }
  }
}

double product_ns(int64_t rows, int64_t depth, int64_t columns, int64_t factor_bytes) {
  return static_cast<double>(rows * depth * columns * factor_bytes) / 4 /
         kChip.matrix_products_per_ns;
}

}  // namespace sim
