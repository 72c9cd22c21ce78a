#pragma once

#include <span>
#include <vector>

#include "backends/cpu/codegen/loop_ir.h"
#include "kernel/schedule.h"

namespace tw {

/// The part of an axis that the loops entered so far leave to the loops inside them.
struct AxisRange {
  Expr begin;
  Expr end;
  /// Bounds on `begin` and `end` over all iterations of the outer loops.
  Expr low;
  Expr high;
  /// `begin` lies a multiple of this past `low`; so does `end`, unless it is `high`.
  int64_t unit = 1;
  /// Set if the range is one vector of this many lanes, cut short by an amount known at run time.
  int masked_lanes = 0;
  /// Which of how many tiles this is, where a run-time count was cut into tiles.
  Expr tile = 0;
  Expr tiles = 1;

  [[nodiscard]] static AxisRange whole(Expr begin, Expr end) { return {begin, end, begin, end}; }
};

/// A place inside a loop nest.
struct LoopPoint {
  std::vector<AxisRange> ranges;  ///< One an axis.
  Lanes lanes;
  int next_var = 0;

  /// The value of each axis, once all its loops are entered.
  [[nodiscard]] Indices axes() const;

  // For loops that no schedule describes. Each takes the next variable, which stays below `bound`.
  void repeat(Expr count, Expr bound, Block& block, FunctionRef<void(Expr, Block&)> body);
  [[nodiscard]] Expr let(Expr value, Expr bound, Block& block);
};

/// Turns scheduled loops into statements: unrolls, vectorises, and deals with what is left over
/// when a step does not divide a range.
class LoopBuilder {
 public:
  /// Adds the statements for one point to a block.
  using Body = FunctionRef<void(const LoopPoint&, Block&)>;

  /// `cuts` has, for each axis, the points at which its outermost loop is split.
  LoopBuilder(std::vector<ScheduledLoop> loops, std::vector<std::vector<int64_t>> cuts)
      : loops_(std::move(loops)), cuts_(std::move(cuts)) {}

  /// Enters the loops from `first` up to `last`, and calls `body` for each copy of their inside.
  void build(size_t first, size_t last, const LoopPoint& point, Block& block, Body body) const;

  /// The lanes of the vector loop if it is over `axis`, or else 0.
  [[nodiscard]] int lanes_along(int axis) const;

 private:
  struct Level;
  std::vector<ScheduledLoop> loops_;
  std::vector<std::vector<int64_t>> cuts_;
};

}  // namespace tw
