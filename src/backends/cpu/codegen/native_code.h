#pragma once

#include "backends/cpu/run/machine_code.h"
#include "base/target.h"
#include "compiler/dump.h"
#include "compiler/kernel_table.h"

namespace tw {

/// Schedules, lowers and compiles every kernel, and puts what the planner knows of each at the
/// front of `infos`. The result keeps their functions loaded.
[[nodiscard]] std::shared_ptr<LoadedCode> compile_kernels(const KernelTable& kernels,
                                                          const Target& target,
                                                          std::vector<KernelInfo>& infos,
                                                          Dump& dump);

}  // namespace tw
