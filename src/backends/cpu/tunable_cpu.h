#pragma once

#include "compiler/options.h"
#include "compiler/tunable.h"

namespace tw {

/// Runs the graph passes once. Each build then compiles only the kernels that it has not met under
/// the same picks, and shares packed weights with the builds before it.
[[nodiscard]] std::unique_ptr<Tunable> make_cpu_tunable(const Graph& graph,
                                                        const CompileOptions& options);

}  // namespace tw
