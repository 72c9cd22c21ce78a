#pragma once

#include <vector>

#include "base/target.h"
#include "plan/sized_segment.h"

namespace tw {

/// What one tile computes, and the bytes that it touches.
struct TileLoad {
  double work = 0;        ///< See KernelInfo::work.
  double tiled_rows = 0;  ///< Its rows, if the kernel takes them in register tiles.
  double activations = 0;
  double near_activations = 0;  ///< Those in the worker's cache, were that large enough.
  double weights = 0;
  double near_weights = 0;
};

/// One worker's time for a tile of a request that reads `weight_bytes` in all.
[[nodiscard]] double time_of(const TileLoad& tile, double weight_bytes, const Target& target);

/// Whether a request gains enough from its workers to start and join them.
[[nodiscard]] inline bool repays_workers(double parallel_ns, double serial_ns,
                                         const Target& target) {
  return parallel_ns + 4 * target.handoff_ns < 0.9 * serial_ns;
}

/// Estimates, in nanoseconds, from arithmetic and from the bytes that miss a worker's own cache.
class CostModel {
 public:
  /// Workers never run equally fast. The wait for the slowest, as a share of one task.
  static constexpr double kImbalance = 0.08;
  /// The share of a tensor that crosses between workers even where its writer and its reader are
  /// cut alike: borders, and stolen tasks.
  static constexpr double kAlignedCrossing = 0.2;
  /// Tasks this long leave a fast worker something to take over from a slow one.
  static constexpr double kStealableNs = 40'000;

  CostModel(const SizedSegment& sized, const Target& target);

  /// One worker's time for a tile. `nearby` gives the share of an operand that would be in its
  /// cache, were the cache large enough for the tile; the model decides whether it is.
  [[nodiscard]] double time(const Tile& tile, FunctionRef<double(const Touch&)> nearby) const;

  /// The same for a tile that is no part of a chain.
  [[nodiscard]] double time_alone(const Tile& tile) const;

  /// A guess at what an operand costs in passing between workers, before any is assigned.
  [[nodiscard]] double crossing_time(const Touch& touch, bool by_columns, int parts) const;

  [[nodiscard]] double crossing_time(double bytes) const {
    return bytes / target_.crossing_bytes_per_ns;
  }

  /// Whether a constant is likely to be still in the cache of the worker that last used it.
  [[nodiscard]] bool stays_cached(const Touch& weights) const;

  /// Cuts a tile into at most `parts` by rows, by columns or both, whichever reads least.
  [[nodiscard]] std::vector<Tile> split(const Tile& tile, int parts) const;

  /// The time for a tile when `workers` share it.
  [[nodiscard]] double time_shared(const Tile& tile, int workers) const;

  [[nodiscard]] const Target& target() const { return target_; }

 private:
  /// `time_alone` for one of `parts`, with its crossings.
  [[nodiscard]] double time_among(const Tile& tile, int parts) const;
  const SizedSegment& sized_;
  const Target& target_;
  int64_t weight_bytes_ = 0;  ///< That one request reads.
};

}  // namespace tw
