#pragma once

#include "compiler/compile.h"
#include "runtime/program.h"
#include "targets/scratchpad/chip.h"

namespace tw {

/// Optimises a graph and cuts it into the same fused groups as for any other target. Source is
/// printed for each set of sizes. Unless it `simulates`, the program refuses to run.
[[nodiscard]] Program compile_for_scratchpad(const Graph& graph, CompileOptions options, Chip chip,
                                             bool simulates);

}  // namespace tw
