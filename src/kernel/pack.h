#pragma once

#include <optional>
#include <vector>

#include "kernel/tile_ir.h"

namespace tw {

/// How to lay out a contraction's constant factor in the order in which the kernel reads it:
/// `[batch..., panel, reduction..., column within the panel]`, with the last panel filled up with
/// zeros. The register tile then streams through one panel from end to end.
struct PanelLayout {
  int64_t panel_width = 0;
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

/// Makes a contraction read its right factor from a new, packed buffer. Its last `column_axes`
/// output axes are taken as one run of columns. Does nothing if the factor is not constant, or if
/// its subscripts do not separate into batch, depth and column parts.
[[nodiscard]] std::optional<Packing> read_packed(Kernel& kernel, int column_axes);

/// The packed elements. `first` is the element of `weights` at which the source buffer starts.
[[nodiscard]] Tensor pack(const PanelLayout& layout, const Tensor& weights, int64_t first);

}  // namespace tw
