#pragma once

#include "backends/gpu/codegen/gpu_target.h"
#include "compiler/options.h"
#include "compiler/tunable.h"
#include "runtime/program.h"

namespace tw {

/// A GPU has room to run many layers at once, and each wait between tasks takes microseconds.
inline constexpr Preferences kGpuPreferences{.schedules = ScheduleTarget::Gpu,
                                             .unrolls_loops = true,
                                             .layers = Layers::Overlap,
                                             .takes_shortcuts = false,
                                             .stitches_branches = false,
                                             .streams_softmax = true};

/// The above, and what the target's tensor cores want.
[[nodiscard]] Preferences gpu_preferences(const GpuTarget& target);

/// Compiles a graph to source for a GPU, once for all values of its symbolic sizes.
///
/// `device` is where it will run, as in `cuda:0`. The first request opens it.
[[nodiscard]] Program compile_for_device(const Graph& graph, const CompileOptions& options,
                                         GpuTarget target, const std::string& device);

/// Runs the graph passes once. Each build then calls the vendor's compiler, and uploads its own
/// weights. Throws UserError if `device` cannot be opened.
[[nodiscard]] std::unique_ptr<Tunable> make_gpu_tunable(const Graph& graph,
                                                        const CompileOptions& options,
                                                        const std::string& device);

}  // namespace tw
