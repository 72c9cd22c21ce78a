#include "library/tree_scan.h"

#include <algorithm>
#include <array>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace tw::library {
namespace {

using ScanFunction = void (*)(std::span<const ScanStep>, int32_t, const int32_t*, int32_t*);

/// So many independent vectors hide the latency of a step.
constexpr int64_t kScannedVectors = 4;

template <int kVectors>
void scan_portably(std::span<const ScanStep> steps, int32_t start, const int32_t* keys,
                   int32_t* leaves) {
  using Lanes [[gnu::vector_size(16)]] = int32_t;
  Lanes at[kVectors];
  for (Lanes& lanes : at) lanes = Lanes{} + start;
  for (const auto& [test, from, to] : steps) {
    const int32_t* const column = keys + test.column * kScannedRows;
#pragma GCC unroll 4
    for (int64_t i = 0; i < kVectors; ++i) {
      Lanes key;
      std::memcpy(&key, column + 4 * i, sizeof key);
      at[i] ^= ((key & test.mask) > test.threshold) & (at[i] == from) & (from ^ to);
    }
  }
  std::memcpy(leaves, at, sizeof at);
}

#if defined(__x86_64__)
template <int kVectors>
[[gnu::target("avx2")]] void scan_with_avx2(std::span<const ScanStep> steps, int32_t start,
                                            const int32_t* keys, int32_t* leaves) {
  __m256i at[kVectors];
#pragma GCC unroll 4
  for (__m256i& lanes : at) lanes = _mm256_set1_epi32(start);
  for (const ScanStep& step : steps) {
    const auto* column = reinterpret_cast<const __m256i*>(keys + step.test.column * kScannedRows);
    const __m256i mask = _mm256_set1_epi32(step.test.mask);
    const __m256i threshold = _mm256_set1_epi32(step.test.threshold);
    const __m256i from = _mm256_set1_epi32(step.from);
    const __m256i change = from ^ _mm256_set1_epi32(step.to);
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      const __m256i holds = _mm256_cmpgt_epi32(_mm256_loadu_si256(column + i) & mask, threshold);
      at[i] ^= holds & change & _mm256_cmpeq_epi32(at[i], from);
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < kVectors; ++i)
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(leaves) + i, at[i]);
}

template <int kVectors>
[[gnu::target("avx512f")]] void scan_with_avx512(std::span<const ScanStep> steps, int32_t start,
                                                 const int32_t* keys, int32_t* leaves) {
  __m512i at[kVectors];
#pragma GCC unroll 4
  for (__m512i& lanes : at) lanes = _mm512_set1_epi32(start);
  for (const ScanStep& step : steps) {
    const int32_t* const column = keys + step.test.column * kScannedRows;
    const __m512i mask = _mm512_set1_epi32(step.test.mask);
    const __m512i threshold = _mm512_set1_epi32(step.test.threshold);
    const __m512i from = _mm512_set1_epi32(step.from);
    const __m512i to = _mm512_set1_epi32(step.to);
#pragma GCC unroll 4
    for (int64_t i = 0; i < kVectors; ++i) {
      const __mmask16 holds =
          _mm512_cmpgt_epi32_mask(_mm512_loadu_si512(column + 16 * i) & mask, threshold);
      at[i] = _mm512_mask_mov_epi32(at[i], _mm512_mask_cmpeq_epi32_mask(holds, at[i], from), to);
    }
  }
#pragma GCC unroll 4
  for (int64_t i = 0; i < kVectors; ++i) _mm512_storeu_si512(leaves + 16 * i, at[i]);
}
#endif

/// By VectorSet, and by the number of vectors less one.
constexpr auto kScans = std::to_array<std::array<ScanFunction, kScannedVectors>>({
    {scan_portably<1>, scan_portably<2>, scan_portably<3>, scan_portably<4>},
#if defined(__x86_64__)
    {scan_with_avx2<1>, scan_with_avx2<2>, scan_with_avx2<3>, scan_with_avx2<4>},
    {scan_with_avx512<1>, scan_with_avx512<2>, scan_with_avx512<3>, scan_with_avx512<4>},
#endif
});

/// A vector has two to this power lanes.
int lane_bits(VectorSet vectors) { return 2 + static_cast<int>(vectors); }

int64_t vectors_for(VectorSet vectors, int64_t rows) {
  return ((rows - 1) >> lane_bits(vectors)) + 1;
}

}  // namespace

void scan_tree(VectorSet vectors, std::span<const ScanStep> steps, int32_t start,
               const int32_t* keys, int64_t rows, int32_t* leaves) {
  for (int64_t done = 0; done < rows; done += kScannedVectors << lane_bits(vectors)) {
    const int64_t count = std::min(vectors_for(vectors, rows - done), kScannedVectors);
    kScans[static_cast<size_t>(vectors)][count - 1](steps, start, keys + done, leaves + done);
  }
}

int64_t scan_cycles(VectorSet vectors, int64_t rows) {
  // Counted from the instructions: a vector takes two cycles, and a step has a latency of four.
  return std::max<int64_t>(2 * vectors_for(vectors, rows), 4);
}

}  // namespace tw::library
