#include "library/reservoir.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace tw::library {
namespace {

// A contender's high half orders the scores. Its low half is the complement of the position, and a
// last bit that tells -0 from 0.

constexpr uint32_t kFloatSign = uint32_t{1} << 31;
constexpr uint32_t kFloatInfinity = 0x7f800000;
constexpr int64_t kScoresInMask = 64;

// These give a bit for each score that may beat `threshold`, or any score if that is NaN. Both
// sides are first given the sign that makes greater better.

uint64_t passing_one_by_one(const float* scores, int64_t count, float threshold, float sign) {
  uint64_t mask = 0;
  for (int64_t i = 0; i < count; ++i)
    mask |= static_cast<uint64_t>(!(scores[i] * sign <= threshold)) << i;
  return mask;
}

struct Passing {
  int64_t first;  ///< Of the first kScoresInMask scores of which any passes, or else `end`.
  uint64_t mask;
};

Passing find_passing_portably(const float* scores, int64_t first, int64_t end, float threshold,
                              float sign) {
  using Floats [[gnu::vector_size(16)]] = float;
  using Flags [[gnu::vector_size(16)]] = int32_t;
  for (; first < end; first += kScoresInMask) {
    Flags all_fail = ~Flags{};
    for (int64_t i = 0; i < kScoresInMask; i += 4) {
      Floats some;
      std::memcpy(&some, scores + first + i, sizeof some);
      all_fail &= some * sign <= threshold;
    }
    if ((all_fail[0] & all_fail[1] & all_fail[2] & all_fail[3]) == 0)
      return {first, passing_one_by_one(scores + first, kScoresInMask, threshold, sign)};
  }
  return {end, 0};
}

#if defined(__x86_64__)
[[gnu::target("avx2")]] Passing find_passing_with_avx2(const float* scores, int64_t first,
                                                       int64_t end, float threshold, float sign) {
  for (; first < end; first += kScoresInMask) {
    uint64_t mask = 0;
#pragma GCC unroll 8
    for (int i = 0; i < kScoresInMask; i += 8) {
      const __m256 passes = _mm256_cmp_ps(_mm256_loadu_ps(scores + first + i) * sign,
                                          _mm256_set1_ps(threshold), _CMP_NLE_UQ);
      mask |= static_cast<uint64_t>(_mm256_movemask_ps(passes)) << i;
    }
    if (mask != 0) return {first, mask};
  }
  return {end, 0};
}

[[gnu::target("avx512f")]] Passing find_passing_with_avx512(const float* scores, int64_t first,
                                                            int64_t end, float threshold,
                                                            float sign) {
  for (; first < end; first += kScoresInMask) {
    uint64_t mask = 0;
#pragma GCC unroll 4
    for (int i = 0; i < kScoresInMask; i += 16) {
      const uint64_t passes = _mm512_cmp_ps_mask(_mm512_loadu_ps(scores + first + i) * sign,
                                                 _mm512_set1_ps(threshold), _CMP_NLE_UQ);
      mask |= passes << i;
    }
    if (mask != 0) return {first, mask};
  }
  return {end, 0};
}
#endif

/// By VectorSet.
constexpr std::array kPassingFinders = {
    find_passing_portably,
#if defined(__x86_64__)
    find_passing_with_avx2,
    find_passing_with_avx512,
#endif
};

/// Moves those that are at least `pivot` to the front, and counts them.
int64_t partition_contenders(std::span<Contender> contenders, Contender pivot) {
  int64_t count = 0;
  for (Contender& place : contenders) {
    const Contender contender = place;
    place = contenders[count];
    contenders[count] = contender;
    count += contender >= pivot ? 1 : 0;
  }
  return count;
}

}  // namespace

Contender contender_of(float score, int64_t position, bool greatest) {
  const auto bits = std::bit_cast<uint32_t>(score);
  const uint32_t magnitude = bits & ~kFloatSign;
  const uint32_t sign = 0 - (bits >> 31);
  const uint32_t key =
      magnitude > kFloatInfinity ? UINT32_MAX : kFloatSign + ((magnitude ^ sign) - sign);
  return (uint64_t{greatest ? key : ~key} << 32) | (~static_cast<uint32_t>(position) << 1) |
         (bits >> 31);
}

int64_t position_of(Contender contender) { return (~static_cast<uint32_t>(contender)) >> 1; }

float score_of(Contender contender, bool greatest) {
  const auto key = static_cast<uint32_t>((greatest ? contender : ~contender) >> 32);
  if (key == UINT32_MAX) return NAN;
  const uint32_t magnitude = key >= kFloatSign ? key - kFloatSign : kFloatSign - key;
  return std::bit_cast<float>(magnitude | static_cast<uint32_t>(contender << 31));
}

void Reservoir::offer(std::span<const float> scores, int64_t first, bool greatest,
                      VectorSet vectors) {
  static_assert(kScoresInMask <= kBatch);
  const float sign = greatest ? 1 : -1;
  // A score that only equals the threshold's comes later, and loses.
  const auto signed_threshold = [&] {
    return memory_[kThreshold] == 0 ? NAN : score_of(memory_[kThreshold], greatest) * sign;
  };
  float threshold = signed_threshold();
  const auto add = [&](Passing passing) {
    const Contender least = memory_[kThreshold];
    uint64_t count = memory_[kCount];
    for (uint64_t mask = passing.mask; mask != 0; mask &= mask - 1) {
      const int64_t at = passing.first + std::countr_zero(mask);
      const Contender contender = contender_of(scores[at], first + at, greatest);
      memory_[kHeader + count] = contender;
      count += contender > least ? 1 : 0;
    }
    memory_[kCount] = count;
    if (!is_full()) return;
    thin_out(k_ + k_ / 4);
    threshold = signed_threshold();
  };
  const auto find = kPassingFinders[static_cast<size_t>(vectors)];
  const int64_t rest = std::ssize(scores) % kScoresInMask;
  const int64_t end = std::ssize(scores) - rest;
  for (int64_t done = 0; done < end;) {
    const Passing passing = find(scores.data(), done, end, threshold, sign);
    if (passing.mask == 0) break;
    add(passing);
    done = passing.first + kScoresInMask;
  }
  if (rest > 0) add({end, passing_one_by_one(scores.data() + end, rest, threshold, sign)});
}

void Reservoir::offer(std::span<const Contender> contenders) {
  for (const Contender contender : contenders) {
    if (contender == 0) return;
    memory_[kHeader + memory_[kCount]] = contender;
    memory_[kCount] += contender > memory_[kThreshold] ? 1 : 0;
    if (is_full()) thin_out(k_ + k_ / 4);
  }
}

std::span<Contender> Reservoir::best() {
  if (static_cast<int64_t>(memory_[kCount]) > k_) thin_out(k_);
  return {memory_ + kHeader, memory_[kCount]};
}

/// Quickselect, which stops at the first pivot that leaves an allowed number.
void Reservoir::thin_out(int64_t most) {
  // Unlucky pivots end in the standard library's search, whose time is bounded.
  constexpr int kMostRounds = 24;
  Contender* const all = memory_ + kHeader;
  int64_t low = 0;
  auto high = static_cast<int64_t>(memory_[kCount]);
  for (int round = 0; round < kMostRounds && high - low >= 3; ++round) {
    const auto [lesser, greater] = std::minmax({all[low], all[high - 1]});
    const Contender pivot = std::clamp(all[(low + high) / 2], lesser, greater);
    const int64_t count = low + partition_contenders({all + low, all + high}, pivot);
    if (count >= k_ && count <= most) {
      memory_[kThreshold] = pivot;
      memory_[kCount] = count;
      return;
    }
    (count < k_ ? low : high) = count;
  }
  std::nth_element(all + low, all + k_ - 1, all + high, std::greater());
  memory_[kThreshold] = all[k_ - 1];
  memory_[kCount] = k_;
}

}  // namespace tw::library
