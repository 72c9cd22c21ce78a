#pragma once

#include <optional>

#include "backends/scratchpad/pipeline_writer.h"

namespace tw::scratchpad {

/// One side of a tile: a variable, and in C its first value and how many it has.
struct Side {
  Expr variable;
  std::string first;
  std::string count;
  int64_t room = 1;

  [[nodiscard]] bool varies(Expr expr) const { return expr.uses_var(variable.id()); }
  /// The elements by which an offset moves along this side, if that is a constant.
  [[nodiscard]] std::optional<int64_t> stride_in(Expr offset) const;
  /// Starts a loop along it.
  void open(ScalarWriter& out, const std::string& counter) const;
};

/// A tile on the chip is rows of `lanes.room` elements. What lies past a row's count is rubbish.
struct Frame {
  Side rows;
  Side lanes;

  /// Whether copies alone can bring a value to the chip: each row is consecutive elements, or else
  /// one value throughout, as padding is.
  [[nodiscard]] bool can_copy(Expr value) const;
  /// Whether a single strided copy can.
  [[nodiscard]] bool can_copy_at_once(Expr value) const;
};

/// Sets a tile to a value of at most four bytes that has no lanes. `floats` is in C.
void fill_tile(CoreWriter& text, const std::string& tile, Expr value, const std::string& floats);

/// Writes the loads of a value that `can_copy`. It gets one row if its rows are all the same.
[[nodiscard]] Place copy_in(PipelineWriter& out, const Frame& frame, Expr value);

/// The same through the cluster's memory, for a value that `can_copy_at_once`.
[[nodiscard]] Place copy_in_through_cluster(PipelineWriter& out, const Frame& frame, Expr value);

/// Writes the stores of a tile.
void copy_out(PipelineWriter& out, const Frame& frame, Place tile, const Store& store);

}  // namespace tw::scratchpad
