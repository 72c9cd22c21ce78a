#pragma once

#include <optional>
#include <vector>

#include "kernel/tile_ir.h"

namespace tw {

/// The packing of a GEMM's constant B: `[batch, panel, K, column within the panel]`, with the last
/// panel filled up with zeros. The micro-kernel then reads one panel from end to end.
///
/// For a dot instruction, and for bit fields, an entry is a 32-bit word of consecutive terms. Term
/// `t` of a word starts at bit `t % interleave * 32 / interleave + t / interleave * bits`, so one
/// shift and one mask give the operand of a step.
struct PanelLayout {
  int64_t panel_width = 0;
  int64_t panel_depth = 0;  ///< In entries. Those past K are zeros.
  int bits = 0;             ///< Of an element, where entries are words. Otherwise 0.
  int interleave = 1;
  // The source position of an element is the sum of one entry from each list.
  std::vector<int64_t> batch_offsets;
  std::vector<int64_t> depth_offsets;
  std::vector<int64_t> column_offsets;

  bool operator==(const PanelLayout&) const = default;
};

struct Packing {
  int source_buffer = 0;
  int packed_buffer = 0;
  PanelLayout layout;
};

/// Makes a GEMM read B from a new, packed buffer. Its last `column_axes` output axes are N. If its
/// stage has a `dot`, the term becomes one of words. Does nothing if B is not constant, or if its
/// offset is no sum of batch, K and N parts.
[[nodiscard]] std::optional<Packing> read_packed(Kernel& kernel, int column_axes);

/// The packed elements. `first` is the element of `weights` at which the source buffer starts.
[[nodiscard]] Tensor pack(const PanelLayout& layout, const Tensor& weights, int64_t first);

}  // namespace tw
