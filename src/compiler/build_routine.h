#pragma once

#include <map>

#include "compiler/kernel_table.h"
#include "kernel/groups.h"

namespace tw {

/// What the routines of one program share while they are built.
struct ProgramParts {
  KernelTable& kernels;
  Fusion fusion = Fusion::Rows;
  int segment_count = 0;
  /// Aligned copies of constants, by their address and size.
  std::map<std::pair<const std::byte*, int64_t>, Tensor> aligned;
};

/// Turns an optimised graph into steps. Each run of Compute nodes becomes a segment of kernels.
///
/// Requires: `own_outputs` has run.
[[nodiscard]] Routine build_routine(const Graph& graph, ProgramParts& parts);

}  // namespace tw
