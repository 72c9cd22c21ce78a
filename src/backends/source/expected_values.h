#pragma once

#include <string>
#include <vector>

#include "backends/source/project.h"

namespace tw {

// What `check.sh` compares a device with. The host program runs one kernel at a time, and compares
// each tensor that it writes before anything can reuse those bytes. It then puts the expected
// tensor in its place, so each kernel is judged on exact inputs: rounding does not grow, and no
// kernel is blamed for an earlier one. Last comes an ordinary run, whose outputs are compared.

/// Launches that the host program can make by themselves, and wait for.
struct CheckStep {
  int use = 0;         ///< In the segment.
  std::string source;  ///< Where its code is, as in `kernel_3 in kernels.mlu`.
  /// For each operand of the use: its offset in the device's memory. Only those that are written
  /// matter. Empty if a later step completes the use.
  Dims offsets;
};

struct CheckPlan {
  std::string target;
  /// Those of the kernels. If a request goes in slices, the steps are run on the first.
  Sizes sizes;
  std::vector<CheckStep> steps;  ///< In the order in which the host program numbers them.
};

/// Adds `check.sh` and the folder `check`: the inputs, and what the reference interpreter makes of
/// them. Where it cannot, there is a notice, and `check.sh` builds the project and then says why.
///
/// Requires: `whole` has no obstacle.
/// Ensures:  the kernels' results take at most about 128 MiB. Of the largest tensors only every
///           nth element is then kept and compared, and those tensors are not replaced.
void add_expected_values(std::vector<ProjectFile>& files, const Program& program,
                         const ExportRequest& request, const WholeRequest& whole,
                         const CheckPlan& plan);

}  // namespace tw
