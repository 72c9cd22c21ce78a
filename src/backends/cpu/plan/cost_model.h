#pragma once

#include <algorithm>
#include <vector>

#include "base/target.h"
#include "plan/sized_segment.h"

namespace tw {

/// What one tile computes, and the bytes that it touches.
struct TileLoad {
  double work = 0;        ///< See KernelInfo::work.
  double tiled_rows = 0;  ///< Its rows, if the kernel takes them in register tiles.
  double activations = 0;
  double near_activations = 0;  ///< Those that this worker has just used, so they may be cached.
  double weights = 0;
  double near_weights = 0;  ///< Likewise.
};

// The planners of exact plans and of range plans share the constants and the rules below. Every
// constant is a guess.

/// Workers never run equally fast. The wait for the slowest, as a fraction of one task.
inline constexpr double kImbalance = 0.08;
/// The fraction of a tensor that crosses between workers even where its writer and its reader are
/// cut alike: borders, and stolen tasks.
inline constexpr double kAlignedCrossing = 0.2;
/// A tensor above this many private caches is large: memory for it should not grow with the batch.
inline constexpr int64_t kLargeTensorCaches = 4;
/// So with this many samples a worker, its kernel joins a chain even at this cost in time.
inline constexpr int64_t kManySamples = 8;
inline constexpr double kLargeTensorPenalty = 1.25;

/// How many workers a kernel of `ns` may be spread over: each should get a few hand-offs' work.
[[nodiscard]] inline double useful_workers(double ns, int workers, const Target& target) {
  constexpr double kLeastHandoffs = 4;
  return std::min<double>(workers, std::max(ns / (kLeastHandoffs * target.handoff_ns), 2.0));
}

/// The tasks into which one worker's `ns` of a kernel are cut, so that work stealing has some to
/// take from a slow worker.
[[nodiscard]] inline int stealable_tasks(double ns) {
  constexpr double kTaskNs = 40'000;
  constexpr double kMostTasks = 4;
  return static_cast<int>(std::clamp(ns / kTaskNs, 1.0, kMostTasks));
}

/// The most parts that `rows` may be cut into: each should fill half of a register tile.
[[nodiscard]] inline int64_t most_row_parts(int64_t rows, const KernelInfo& kernel) {
  return std::max<int64_t>(rows * 2 / (kernel.rows_per_tile + 1), 1);
}

/// As TileLoad counts them. A library call pays for about half a tile beyond its rows, as a forest
/// does for reading every node, but for no more than four times its rows.
[[nodiscard]] inline double tiled_rows_of(double rows, const KernelInfo& kernel) {
  if (kernel.rows_per_tile == 1) return 0;
  return kernel.library ? std::max(rows / static_cast<double>(kernel.rows_per_tile), 0.125) : rows;
}

/// One worker's time for a tile of a request that reads `weight_bytes` in all.
[[nodiscard]] double time_of(const TileLoad& tile, double weight_bytes, const Target& target);

/// Whether a request gains enough from its workers to start and join them.
[[nodiscard]] inline bool repays_workers(double parallel_ns, double serial_ns,
                                         const Target& target) {
  constexpr double kStartAndJoinHandoffs = 4;
  constexpr double kRequiredRatio = 0.9;
  return parallel_ns + kStartAndJoinHandoffs * target.handoff_ns < kRequiredRatio * serial_ns;
}

/// Estimates, in nanoseconds, from arithmetic and from the bytes that miss a worker's own cache.
class CostModel {
 public:
  CostModel(const SizedSegment& sized, const Target& target);

  /// One worker's time for a tile. `nearby` gives the fraction of an operand that this worker has
  /// just used. The model decides how much of that the cache still holds.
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
  /// `time_alone` for one of `parts` tiles, plus the time of what crosses between their workers.
  [[nodiscard]] double time_among(const Tile& tile, int parts) const;
  const SizedSegment& sized_;
  const Target& target_;
  int64_t weight_bytes_ = 0;  ///< That one request reads.
};

}  // namespace tw
