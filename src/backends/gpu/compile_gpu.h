#pragma once

#include "backends/gpu/codegen/gpu_target.h"
#include "backends/gpu/codegen/lower_kernels.h"
#include "backends/gpu/gpu_runtime.h"
#include "compiler/dump.h"
#include "compiler/kernel_table.h"
#include "compiler/options.h"

namespace tw {

/// A GPU has workers for many layers at once, and each hand-off takes microseconds.
inline constexpr Preferences kGpuPreferences{.schedules = ScheduleTarget::Gpu,
                                             .unrolls_loops = true,
                                             .layers = Layers::Overlap,
                                             .takes_shortcuts = false,
                                             .stitches_branches = false};

/// A graph that has been optimised and cut into kernels for a GPU, and can be lowered many times.
class GpuCompilation {
 public:
  GpuCompilation(const Graph& graph, const CompileOptions& options, GpuTarget target, Dump& dump);

  // These mean what they do in a Tunable.
  [[nodiscard]] std::string machine() const;
  [[nodiscard]] std::vector<std::string> kernel_keys() const;
  [[nodiscard]] std::optional<Candidate> consider(int kernel, const Picks& picks) const;

  /// With `exposed`, the program has the further outputs of `expose_results`. The runtime is its
  /// code.
  [[nodiscard]] std::pair<Program, GpuRuntime*> finish(const PicksByKernel& picks,
                                                       const std::string& device,
                                                       bool exposed = false) const;

 private:
  GpuTarget target_;
  KernelTable kernels_;
  Program program_;
  BlockFusion fusion_;
  Expr batch_;
  std::vector<GpuKernelSource> sources_;
};

/// Compiles a graph to source for a GPU, once for all values of its symbolic sizes.
///
/// `device` is where it will run, as in `cuda:0`. Unless it `loads_now`, that is opened by the
/// first request.
[[nodiscard]] Program compile_for_device(const Graph& graph, const CompileOptions& options,
                                         GpuTarget target, const std::string& device,
                                         bool loads_now = false);

}  // namespace tw
