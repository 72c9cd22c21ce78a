#pragma once

#include <span>
#include <vector>

#include "base/function_ref.h"
#include "expr/interval.h"
#include "plan/segment.h"

namespace tw {

/// Part of one kernel use: a range of its rows by a range of its columns.
struct Tile {
  int use = 0;
  Interval rows;
  Interval columns;
};

/// The bytes of one operand that a tile touches.
struct Touch {
  int tensor = -1;
  bool written = false;
  Interval span;      ///< From the first to the last.
  int64_t bytes = 0;  ///< About how many within the span it really touches.
};

/// Calls `body` with each of the few boxes that make up some rows and columns of a grid. `counts`
/// has the granules on each of its axes.
void for_each_box(std::span<const int64_t> counts, int row_axes, Interval rows, Interval columns,
                  FunctionRef<void(std::span<const Interval>)> body);

/// A segment with its sizes filled in, which answers the planner's questions about tiles.
class SizedSegment {
 public:
  SizedSegment(const Segment& segment, std::span<const KernelInfo> kernels, const Sizes& sizes);

  const Segment& segment;
  const Sizes& sizes;

  [[nodiscard]] const KernelInfo& kernel(int use) const {
    return kernels_[segment.uses[use].kernel];
  }
  [[nodiscard]] int64_t rows(int use) const { return grid(use).rows; }
  [[nodiscard]] int64_t columns(int use) const { return grid(use).columns; }
  [[nodiscard]] Tile rows_of(int use, Interval rows) const {
    return {use, rows, {0, columns(use)}};
  }
  [[nodiscard]] Tile whole(int use) const { return rows_of(use, {0, rows(use)}); }
  /// The tile's share of KernelInfo::work.
  [[nodiscard]] double work(const Tile& tile) const;

  /// The uses that have anything to write, in order.
  [[nodiscard]] const std::vector<int>& uses() const { return uses_; }
  [[nodiscard]] int64_t bytes(int tensor) const { return tensors_[tensor].bytes; }
  // Both are false for -1, the tensor of an operand that has none.
  [[nodiscard]] bool in_arena(int tensor) const { return lives_in(tensor, Home::Arena); }
  [[nodiscard]] bool is_constant(int tensor) const { return lives_in(tensor, Home::Constant); }
  [[nodiscard]] int writer(int tensor) const { return tensors_[tensor].writer; }
  [[nodiscard]] const std::vector<int>& readers(int tensor) const {
    return tensors_[tensor].readers;
  }
  [[nodiscard]] const std::vector<int>& outputs(int use) const { return outputs_[use]; }

  /// The rows of its writer that hold these bytes of a tensor.
  [[nodiscard]] Interval rows_holding(int tensor, Interval span) const;

  /// Calls `body` with each of the few boxes of the grid, in granules, that make up a tile.
  void for_each_box(const Tile& tile, FunctionRef<void(std::span<const Interval>)> body) const;

  /// One entry a parameter: a tile propagated backwards through the kernel's index maps.
  [[nodiscard]] std::vector<Touch> touches(const Tile& tile) const;
  [[nodiscard]] std::vector<Touch> touches(int use, std::span<const Interval> box) const;

 private:
  using Home = SegmentTensor::Home;
  struct Grid {
    Dims extents;
    Dims counts;  ///< In granules.
    int64_t rows = 1;
    int64_t columns = 1;
    double work = 0;
  };
  struct TensorInfo {
    int64_t bytes = 0;
    int writer = -1;
    std::vector<int> readers;
  };
  [[nodiscard]] bool lives_in(int tensor, Home home) const {
    return tensor >= 0 && segment.tensors[tensor].home == home;
  }
  [[nodiscard]] const Grid& grid(int use) const { return grids_[segment.uses[use].kernel]; }

  std::span<const KernelInfo> kernels_;
  std::vector<Grid> grids_;
  std::vector<TensorInfo> tensors_;
  std::vector<std::vector<int>> outputs_;
  std::vector<int> uses_;
};

/// Part `index` of `count` nearly equal parts of `range`.
[[nodiscard]] inline Interval part_of(Interval range, int64_t index, int64_t count) {
  return {range.begin + range.size() * index / count,
          range.begin + range.size() * (index + 1) / count};
}

}  // namespace tw
