#pragma once

#include <array>
#include <span>
#include <vector>

#include "kernel/tile_ir.h"
#include "plan/gpu_code.h"

namespace tw::gpu {

/// A contraction seen as a batch of matrix products. A convolution's rows are its pixels, and its
/// depth is the window times the channels.
class Product {
 public:
  explicit Product(const Stage& stage);

  enum Part : uint8_t { kBatch, kRows, kColumns, kDepth };
  [[nodiscard]] Expr size(Part part) const;
  /// The stage's innermost axis of a part, or -1.
  [[nodiscard]] int last_axis(Part part) const {
    return axes_[part].empty() ? -1 : axes_[part].back();
  }
  /// The stage's variables, from a position within each part.
  [[nodiscard]] Indices point(const std::array<Expr, 4>& positions) const;

 private:
  std::array<std::vector<int>, 4> axes_;
  std::array<Shape, 4> extents_;
};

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
[[nodiscard]] BlockTile large_tile(const Product& product, const GpuTarget& target);

/// The tile that is estimated to finish soonest, over the given values of all symbols. A product
/// with few results gets small tiles and many teams, so that it still occupies the device.
[[nodiscard]] BlockTile quickest_tile(const Product& product, const GpuTarget& target,
                                      std::span<const int64_t> sizes);

}  // namespace tw::gpu
