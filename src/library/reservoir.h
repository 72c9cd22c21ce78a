#pragma once

#include <cstdint>
#include <span>

#include "library/vector_set.h"

namespace tw::library {

/// A float32 score and its position in one number, which is greater for the better one. NaN ranks
/// above every number, and of equal scores the earlier is better. Zero stands for none.
using Contender = uint64_t;

/// Positions are less than this.
inline constexpr int64_t kMostContenders = INT32_MAX;

[[nodiscard]] Contender contender_of(float score, int64_t position, bool greatest);
[[nodiscard]] int64_t position_of(Contender contender);
/// Every NaN comes back as the same one.
[[nodiscard]] float score_of(Contender contender, bool greatest);

/// Finds the best k of a stream. It collects what beats a threshold, and whenever it has about
/// twice k, drops the worse half and raises the threshold. Unlike a heap's, the work for each
/// newcomer is constant and has no branch to mispredict.
///
/// It is a view of `words(k)` numbers, which hold all its state.
class Reservoir {
 public:
  /// Requires `k > 0`.
  Reservoir(uint64_t* memory, int64_t k) : memory_(memory), k_(k) {}

  /// `Size` may be an expression.
  template <typename Size>
  [[nodiscard]] static Size words(Size k) {
    return k * 2 + (kHeader + kSlack + kBatch);
  }

  void clear() { memory_[kThreshold] = memory_[kCount] = 0; }
  /// Scores at the positions from `first` on, which must be past all those offered before.
  void offer(std::span<const float> scores, int64_t first, bool greatest,
             VectorSet vectors = widest_vector_set());
  /// In any order, up to the first zero.
  void offer(std::span<const Contender> contenders);
  /// The best k, or all if there are fewer, in no order.
  [[nodiscard]] std::span<Contender> best();

 private:
  enum Field : uint8_t { kThreshold, kCount, kHeader };
  /// Keeps a small k from being thinned out all the time. A guess.
  static constexpr int64_t kSlack = 16;
  /// So many may be added between two looks at the count.
  static constexpr int64_t kBatch = 64;

  [[nodiscard]] bool is_full() const {
    return static_cast<int64_t>(memory_[kCount]) > 2 * k_ + kSlack;
  }
  /// Keeps the best k at least, and `most` at most.
  void thin_out(int64_t most);

  uint64_t* memory_;
  int64_t k_;
};

}  // namespace tw::library
