#pragma once

#include <memory>

#include "base/executable.h"
#include "base/target.h"
#include "compiler/options.h"

namespace tw {

/// Compiles a graph to machine code, once for all values of its symbolic sizes.
[[nodiscard]] std::unique_ptr<Executable> compile_for_cpu(const Graph& graph,
                                                          const CompileOptions& options);

/// The same for a target given in full, in place of `options.target`. Vectors wider than the
/// processor's still run, which is how one machine tests the schedules of another.
[[nodiscard]] std::unique_ptr<Executable> compile_for_cpu(const Graph& graph,
                                                          const CompileOptions& options,
                                                          Target target);

}  // namespace tw
