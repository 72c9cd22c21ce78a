#pragma once

#include "backends/scratchpad/chip.h"
#include "backends/source/expected_values.h"
#include "kernel/tile_ir.h"
#include "runtime/program.h"

namespace tw::scratchpad {

/// A program's kernels, as they were built, and the chip that they are for.
struct ChipModel {
  Chip chip;
  std::vector<Kernel> kernels;
  Expr batch;  ///< The size along which a request may be sliced, if there is one.
};

/// One segment at one set of sizes, as source that needs nothing of Tilewright.
struct Project {
  std::vector<ProjectFile> files;  ///< The kernels come first.
  std::vector<Expr> checks;
  std::vector<int> launch_uses;  ///< For each launch of a slice: its use in the segment.
  int64_t slices = 1;
  int64_t memory_bytes = 0;
  std::vector<std::vector<std::string>> memory_table;  ///< A heading, and a row a kernel.
  CheckPlan check;
};

/// Throws UserError if a kernel does not fit on the chip.
[[nodiscard]] Project make_project(const ChipModel& model, const Routine& routine, const Step& step,
                                   Sizes sizes, const ProjectPorts& ports, bool may_slice = true);

}  // namespace tw::scratchpad
