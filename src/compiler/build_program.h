#pragma once

#include "compiler/dump.h"
#include "compiler/kernel_table.h"
#include "compiler/options.h"

namespace tw {

/// What all back ends share: optimises a graph, and cuts it into steps and fused groups.
///
/// Ensures: `kernels` holds every kernel that the steps use. The program has no code for them yet.
[[nodiscard]] Program build_program(const Graph& graph, const CompileOptions& options,
                                    const Preferences& preferences, KernelTable& kernels,
                                    Dump& dump);

/// The model's nodes that run on the host of a device with its own memory: library calls, sizes
/// that come from data, and the deciding of loops and branches.
[[nodiscard]] std::vector<std::string> host_nodes(const Graph& graph, const CompileOptions& options,
                                                  const Preferences& preferences);

/// The size along which requests may be cut into slices, if there is one.
[[nodiscard]] Expr sliceable_batch(const Graph& graph, const Program& program);

}  // namespace tw
