#pragma once

#include <map>

#include "compiler/kernel_table.h"
#include "compiler/optimized_graph.h"
#include "kernel/groups.h"
#include "passes/pipeline.h"

namespace tw {

/// What the routines of one program share while they are built.
struct ProgramParts {
  KernelTable& kernels;
  int level = 3;
  Preferences preferences;
  int segment_count = 0;
  /// Aligned copies of constants, by their address and size.
  std::map<std::pair<const std::byte*, int64_t>, Tensor> aligned;
  /// `Buffer::is_moderate` of the weights that have been looked at, by the same key.
  std::map<std::pair<const std::byte*, int64_t>, bool> moderate;
  /// The library calls in segments. As kernels, they are numbered after those of the table.
  std::vector<KernelInfo> library_kernels;
  TensorValues values;  ///< Of the main routine.
};

/// Turns an optimised graph into a program's main routine, in the order of `order_steps`.
///
/// Requires: `own_outputs` has run.
[[nodiscard]] Routine build_routine(const Graph& graph, ProgramParts& parts);

/// Adds to a routine's outputs what the first use of each kernel writes, as flat tensors. Kernels
/// stay as they are.
///
/// Skips: strings, whose elements are addresses, and the bodies of loops and branches.
void expose_results(Routine& routine, const KernelTable& kernels);

}  // namespace tw
