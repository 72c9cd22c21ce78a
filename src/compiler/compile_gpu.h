#pragma once

#include "compiler/compile.h"
#include "plan/gpu_code.h"
#include "runtime/program.h"

namespace tw {

/// Compiles a graph to source for a GPU, once for all values of its symbolic sizes. It goes through
/// the same passes and is cut into the same fused groups as for the CPU.
///
/// `device` is where it will run, as in `cuda:0`. That is not opened before `Program::gpu` loads.
[[nodiscard]] Program compile_for_device(const Graph& graph, const CompileOptions& options,
                                         GpuTarget target, const std::string& device);

/// The model's nodes that run on the host when the device is a GPU: library calls, sizes that come
/// from data, and the deciding of loops and branches.
[[nodiscard]] std::vector<std::string> host_nodes(const Graph& graph,
                                                  const CompileOptions& options);

}  // namespace tw
