#pragma once

#include <vector>

#include "base/target.h"
#include "plan/sized_segment.h"

namespace tw {

/// Estimates, in nanoseconds, from arithmetic and from the bytes that miss a worker's own cache.
class CostModel {
 public:
  /// Workers never run equally fast. The wait for the slowest, as a share of one task.
  static constexpr double kImbalance = 0.08;

  CostModel(const SizedSegment& sized, const Target& target);

  /// One worker's time for a tile. `nearby` gives the share of an operand that would be in its
  /// cache, were the cache large enough for the tile; the model decides whether it is.
  [[nodiscard]] double time(const Tile& tile, FunctionRef<double(const Touch&)> nearby) const;

  /// The same for a tile that is no part of a chain, and is one of `parts` of its kernel.
  [[nodiscard]] double time_alone(const Tile& tile, int parts) const;

  /// Whether a constant is likely to be still in the cache of the worker that last used it.
  [[nodiscard]] bool stays_cached(const Touch& weights) const;

  /// Cuts a tile into at most `parts` by rows, by columns or both, whichever reads least.
  [[nodiscard]] std::vector<Tile> split(const Tile& tile, int parts) const;

  /// The time for a tile when `workers` share it.
  [[nodiscard]] double time_shared(const Tile& tile, int workers) const;

  [[nodiscard]] const Target& target() const { return target_; }

 private:
  const SizedSegment& sized_;
  const Target& target_;
  int64_t weight_bytes_ = 0;  ///< That one request reads.
};

}  // namespace tw
