#pragma once

#include "compiler/options.h"
#include "compiler/tunable.h"

namespace tw {

/// Runs the graph passes once. Each build then calls the vendor's compiler, and uploads its own
/// weights. `device` is as in `cuda:0`. Throws UserError if that cannot be opened.
[[nodiscard]] std::unique_ptr<Tunable> make_gpu_tunable(const Graph& graph,
                                                        const CompileOptions& options,
                                                        const std::string& device);

}  // namespace tw
