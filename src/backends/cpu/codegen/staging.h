#pragma once

#include <vector>

#include "backends/cpu/codegen/loop_builder.h"

namespace tw {

/// The copy of one read of a staged operand. It is indexed by the axes that the read depends on,
/// so the loops inside read it from end to end, whatever strides, guards and gathers it had.
struct OperandTile {
  struct Side {
    int axis = 0;
    int64_t length = 0;  ///< The most points that one copy covers. Negative: there is no limit.
  };

  Expr element;             ///< The read, with any guards around it.
  size_t level = 0;         ///< The number of loops around the copy.
  std::vector<Side> sides;  ///< In the order of their innermost loops.
};

/// The tiles that a schedule stages for a reduction's term, or for the values of a map.
[[nodiscard]] std::vector<OperandTile> operand_tiles(const Stage& stage, const Schedule& schedule);

/// Adds those copies to a stage's loops, and makes the body read them.
class OperandStaging {
 public:
  OperandStaging(const Stage& stage, const Schedule& schedule, const LoopBuilder& builder,
                 LoopNest& nest);

  /// As `LoopBuilder::build`, with each copy at the start of its loop.
  void build(size_t first, size_t last, const LoopPoint& point, Block& block,
             LoopBuilder::Body body);

  /// `expr` at a point inside all the copies.
  [[nodiscard]] Expr value_at(Expr expr, const Indices& axes) const;

 private:
  struct Copy {
    OperandTile tile;
    int buffer = 0;
    Dims strides;    ///< One a side.
    Indices origin;  ///< The first point of the iteration that is being built.

    [[nodiscard]] Expr offset_of(const Indices& axes) const;
    void fill(const LoopPoint& point, Block& block);
  };

  const LoopBuilder& builder_;
  std::vector<Copy> copies_;
};

}  // namespace tw
