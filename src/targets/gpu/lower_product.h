#pragma once

#include "targets/gpu/routine_writer.h"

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

/// The results that one thread keeps in registers. Its columns are whole vectors.
struct ThreadTile {
  int rows = 0;
  int columns = 0;
  int most_fetched = 12;  ///< Floats that it holds of the next slabs, which decides their depth.
};

/// A virtual block computes one tile of the result, and then its epilogue. Slabs of both factors
/// pass through shared memory, and while one is multiplied the next is on its way into registers.
[[nodiscard]] LoweredRoutine lower_product(const KernelContext& context, ThreadTile tile);

}  // namespace tw::gpu
