#include "library/bags/reduce_rows.h"

#include <cstring>
#include <limits>
#include <type_traits>

#include "base/error.h"
#include "library/vector_set.h"

// Vectors pass by reference, and everything is inlined into a function that names its instruction
// set, so that no calling convention depends on it.

namespace tw::library {
namespace {

template <typename T, int kLanes>
struct LanesOf {
  typedef T Type __attribute__((vector_size(sizeof(T) * kLanes)));
};
template <typename T, int kLanes>
using Lanes = typename LanesOf<T, kLanes>::Type;

template <DType kElement>
constexpr int64_t kElementBytes = kElement == DType::F32 ? 4
                                  : is_float(kElement)   ? 2
                                                         : 1;

/// Exact, and no subnormal number enters the arithmetic.
template <int kLanes>
[[gnu::always_inline]] inline void widen_float16(const Lanes<uint32_t, kLanes>& half,
                                                 Lanes<float, kLanes>& out) {
  using Bits = Lanes<uint32_t, kLanes>;
  using Floats = Lanes<float, kLanes>;
  constexpr uint32_t kExponent = 0x7c00 << 13;
  constexpr uint32_t kRebias = (127 - 15) << 23;
  const Bits moved = (half & 0x7fff) << 13;
  const Bits exponent = moved & kExponent;
  const Bits normal = moved + kRebias + ((Bits)(exponent == kExponent) & kRebias);
  const Bits subnormal = (Bits)((Floats)(normal + (1 << 23)) - 0x1p-14F);
  out = (Floats)((exponent == 0 ? subnormal : normal) | (half & 0x8000) << 16);
}

template <DType kElement, int kLanes>
[[gnu::always_inline]] inline void load_floats(const std::byte* address,
                                               Lanes<float, kLanes>& out) {
  using Floats = Lanes<float, kLanes>;
  if constexpr (kElement == DType::F32) {
    std::memcpy(&out, address, sizeof out);
  } else if constexpr (is_float(kElement)) {
    using Bits = Lanes<uint32_t, kLanes>;
    Lanes<uint16_t, kLanes> stored;
    std::memcpy(&stored, address, sizeof stored);
    const Bits bits = __builtin_convertvector(stored, Bits);
    if constexpr (kElement == DType::F16) widen_float16<kLanes>(bits, out);
    if constexpr (kElement == DType::BF16) out = (Floats)(bits << 16);
  } else {
    using Shorts = Lanes<int16_t, kLanes>;
    using Ints = Lanes<int32_t, kLanes>;
    Lanes<std::conditional_t<kElement == DType::I8, int8_t, uint8_t>, kLanes> stored;
    std::memcpy(&stored, address, sizeof stored);
    // GCC widens lane by lane if it is asked for both steps at once.
    const Ints levels = __builtin_convertvector(__builtin_convertvector(stored, Shorts), Ints);
    out = __builtin_convertvector(levels, Floats);
  }
}

/// Reduces as many panels of `kVectors * kLanes` columns as fit from `column` on, each in
/// registers.
template <DType kElement, bool kMaximum, int kLanes, int kVectors>
[[gnu::always_inline]] inline void reduce_panels(const RowTerms& terms, int64_t width, float* out,
                                                 int64_t& column) {
  using Floats = Lanes<float, kLanes>;
  constexpr int64_t kColumns = int64_t{kLanes} * kVectors;
  constexpr float kIdentity = kMaximum ? -std::numeric_limits<float>::infinity() : 0.0F;
  constexpr int64_t kPanelBytes = kColumns * kElementBytes<kElement>;
  constexpr int64_t kCacheLine = 64;
  const std::byte* const* const rows = terms.rows;
  const int64_t count = terms.count;
  const TermForm form = terms.form;
  for (; column + kColumns <= width; column += kColumns) {
    Floats results[kVectors];
#pragma GCC unroll 8
    for (Floats& result : results) result = Floats{} + kIdentity;
    const int64_t offset = column * kElementBytes<kElement>;
    for (int64_t k = 0; k < count; ++k) {
      __builtin_prefetch(rows[k + kFarRows] + offset);
#pragma GCC unroll 4
      for (int64_t line = kCacheLine; line < kPanelBytes; line += kCacheLine)
        __builtin_prefetch(rows[k + kNearRows] + offset + line);
      const std::byte* const panel = rows[k] + offset;
      const RowFactors& term = terms.factors[k];
#pragma GCC unroll 8
      for (int64_t v = 0; v < kVectors; ++v) {
        Floats x;
        load_floats<kElement, kLanes>(panel + v * kLanes * kElementBytes<kElement>, x);
        if (form == TermForm::Affine) x = (x - term.zero_point) * term.scale + term.bias;
        if (form != TermForm::Plain) x *= term.weight;
        if constexpr (kMaximum) {
          results[v] = ((x > results[v]) | (x != x)) ? x : results[v];
        } else {
          results[v] += x;
        }
      }
    }
#pragma GCC unroll 8
    for (int64_t v = 0; v < kVectors; ++v) {
      const Floats result = results[v];
      std::memcpy(out + column + v * kLanes, &result, sizeof result);
    }
  }
}

template <DType kElement, bool kMaximum, int kLanes>
[[gnu::always_inline]] inline void reduce_columns(const RowTerms& terms, int64_t width,
                                                  float* out) {
  int64_t column = 0;
  reduce_panels<kElement, kMaximum, kLanes, 8>(terms, width, out, column);
  reduce_panels<kElement, kMaximum, kLanes, 4>(terms, width, out, column);
  reduce_panels<kElement, kMaximum, kLanes, 2>(terms, width, out, column);
  reduce_panels<kElement, kMaximum, 4, 1>(terms, width, out, column);
  reduce_panels<kElement, kMaximum, 1, 1>(terms, width, out, column);
}

template <DType kElement, bool kMaximum>
void reduce_portably(const RowTerms& terms, int64_t width, float* out) {
  reduce_columns<kElement, kMaximum, 4>(terms, width, out);
}

#ifdef __x86_64__
template <DType kElement, bool kMaximum>
[[gnu::target("avx2")]] void reduce_with_avx2(const RowTerms& terms, int64_t width, float* out) {
  reduce_columns<kElement, kMaximum, 8>(terms, width, out);
}
#endif

template <DType kElement>
RowReducer reducer_for(bool takes_maximum) {
#ifdef __x86_64__
  if (widest_vector_set() >= VectorSet::Avx2)
    return takes_maximum ? reduce_with_avx2<kElement, true> : reduce_with_avx2<kElement, false>;
#endif
  return takes_maximum ? reduce_portably<kElement, true> : reduce_portably<kElement, false>;
}

}  // namespace

RowReducer row_reducer(DType element, bool takes_maximum) {
  switch (element) {
    case DType::F32: return reducer_for<DType::F32>(takes_maximum);
    case DType::F16: return reducer_for<DType::F16>(takes_maximum);
    case DType::BF16: return reducer_for<DType::BF16>(takes_maximum);
    case DType::I8: return reducer_for<DType::I8>(takes_maximum);
    case DType::U8: return reducer_for<DType::U8>(takes_maximum);
    default: TW_UNREACHABLE("a table of ", element);
  }
}

}  // namespace tw::library
