#pragma once

#include "backends/scratchpad/make_project.h"
#include "compiler/dump.h"
#include "runtime/program_code.h"

namespace tw::scratchpad {

/// Runs a segment as a user would run its standalone project: writes it, builds it against the
/// emulation that it comes with, and starts it on files. Requests run one at a time, and are
/// refused unless `simulates`. `dump` gets the kernels of each project.
[[nodiscard]] std::shared_ptr<ProgramCode> make_simulated_card(ChipModel model,
                                                               std::vector<KernelInfo> kernels,
                                                               bool simulates, Dump dump);

}  // namespace tw::scratchpad
