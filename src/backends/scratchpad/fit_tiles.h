#pragma once

#include "backends/scratchpad/dialect.h"
#include "backends/scratchpad/phase.h"

namespace tw::scratchpad {

/// A kernel as launches. Each finds in `args` an offset for each buffer, and then that of the
/// records of failed checks.
struct LoweredKernel {
  std::vector<Buffer> buffers;  ///< As in a PhasedKernel.
  std::vector<LoweredLaunch> launches;
};

/// Lowers a kernel with the largest tiles that fit on the chip and still give every core work.
/// Its checks are added to `checks`. Throws UserError if even the smallest tiles do not fit.
[[nodiscard]] LoweredKernel fit_to_chip(const Kernel& kernel, const std::string& name,
                                        const Sizes& sizes, const Chip& chip,
                                        std::vector<Expr>& checks);

}  // namespace tw::scratchpad
