#pragma once

#include "backends/scratchpad/chip.h"
#include "compiler/options.h"
#include "runtime/program.h"

namespace tw {

[[nodiscard]] Preferences scratchpad_preferences(const CompileOptions& options);

/// Optimises a graph and cuts it into fused groups. Source is printed later, for each set of sizes.
/// Unless `simulates`, the program can be exported but refuses to run.
[[nodiscard]] Program compile_for_scratchpad(const Graph& graph, const CompileOptions& options,
                                             Chip chip, bool simulates);

}  // namespace tw
