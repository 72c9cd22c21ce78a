#pragma once

#include <cstddef>

#include "base/dtype.h"

namespace tw::library {

/// What is done to the elements of one row.
struct RowFactors {
  float zero_point;
  float scale;
  float bias;
  float weight;
};

enum class TermForm : uint8_t {
  Plain,     ///< x
  Weighted,  ///< x * weight
  Affine,    ///< ((x - zero_point) * scale + bias) * weight
};

// How many rows ahead a row's first cache line is prefetched, which also brings its page into the
// TLB, and how many its others are. On Ice Lake, rows of 256 bytes from 1 GB then took 44 ns each,
// against 58 with no prefetch and 55 with a burst of them before each bag.
inline constexpr int64_t kFarRows = 32;
inline constexpr int64_t kNearRows = 8;

struct RowTerms {
  /// They may be unaligned. `kFarRows` more follow, which are only prefetched.
  const std::byte* const* rows;
  const RowFactors* factors;  ///< Not read if the form is Plain.
  int64_t count;
  TermForm form;
};

/// Writes the float32 sum or maximum of `terms`, taken in order, for each of `width` columns.
using RowReducer = void (*)(const RowTerms& terms, int64_t width, float* out);

/// The fastest on this CPU, for rows of F32, F16, BF16, I8 or U8. All give the same bits.
[[nodiscard]] RowReducer row_reducer(DType element, bool takes_maximum);

}  // namespace tw::library
