#pragma once

#include <span>

#include "backends/gpu/gpu_code.h"
#include "kernel/contraction.h"

namespace tw::gpu {

/// How the threads of a block share out one tile of a product's result.
struct BlockTile {
  int down = 0;    ///< Threads along the rows.
  int across = 0;  ///< Threads along the columns.
  /// Teams of `down * across` threads, which share out the depth and then add up their sums. Only
  /// this decides the order in which the terms of a float32 product are added.
  int teams = 1;
  int thread_rows = 4;  ///< The sums that a thread keeps in registers, in whole vectors.
  int thread_columns = 4;
  int most_fetched = 24;  ///< Floats that a thread holds of the next slabs: it sets their depth.

  [[nodiscard]] int rows() const { return down * thread_rows; }
  [[nodiscard]] int columns() const { return across * thread_columns; }
};

/// The tile with the most sums a thread, for a product that fills the device with such tiles.
[[nodiscard]] BlockTile large_tile(const Contraction& product, const GpuTarget& target);

/// The tile that is estimated to finish soonest, over the given values of all symbols. A product
/// with few results gets small tiles and many teams, so that it still occupies the device.
[[nodiscard]] BlockTile quickest_tile(const Contraction& product, const GpuTarget& target,
                                      std::span<const int64_t> sizes);

}  // namespace tw::gpu
