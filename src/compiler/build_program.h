#pragma once

#include "compiler/compile.h"
#include "compiler/dump.h"
#include "compiler/kernel_table.h"
#include "graph/directives.h"

namespace tw {

/// What all back ends share: optimises a graph, and cuts it into steps and fused groups.
///
/// Ensures: `kernels` holds every kernel that the steps use. The program has no code for them yet.
[[nodiscard]] Program build_program(const Graph& graph, const CompileOptions& options,
                                    ScheduleTarget target, KernelTable& kernels, Dump& dump);

/// The size along which requests may be cut into slices, if there is one.
[[nodiscard]] Expr sliceable_batch(const Graph& graph, const Program& program);

}  // namespace tw
