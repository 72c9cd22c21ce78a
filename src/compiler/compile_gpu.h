#pragma once

#include "compiler/compile.h"
#include "compiler/dump.h"
#include "compiler/kernel_table.h"
#include "plan/gpu_plan.h"
#include "targets/gpu/gpu_target.h"
#include "targets/gpu/lower_kernels.h"

namespace tw {

/// A graph that has been optimised and cut into kernels for a GPU, and can be lowered many times.
class GpuCompilation {
 public:
  GpuCompilation(const Graph& graph, const CompileOptions& options, GpuTarget target, Dump& dump);

  // These mean what they do in a Tunable.
  [[nodiscard]] std::string machine() const;
  [[nodiscard]] std::vector<std::string> kernel_keys() const;
  [[nodiscard]] std::optional<Candidate> consider(int kernel, const Picks& picks) const;

  /// With `exposed`, the program has the further outputs of `expose_results`.
  [[nodiscard]] Program finish(const PicksByKernel& picks, const std::string& device,
                               bool exposed = false) const;

 private:
  GpuTarget target_;
  Target tiling_ = gpu_tiling_target();
  KernelTable kernels_;
  Program program_;
  BlockFusion fusion_;
  Expr batch_;
  std::vector<GpuKernelSource> sources_;
};

/// Compiles a graph to source for a GPU, once for all values of its symbolic sizes. It goes through
/// the same passes and is cut into the same fused groups as for the CPU.
///
/// `device` is where it will run, as in `cuda:0`. That is not opened before its runtime loads.
[[nodiscard]] Program compile_for_device(const Graph& graph, const CompileOptions& options,
                                         GpuTarget target, const std::string& device);

/// The model's nodes that run on the host when the device is a GPU: library calls, sizes that come
/// from data, and the deciding of loops and branches.
[[nodiscard]] std::vector<std::string> host_nodes(const Graph& graph,
                                                  const CompileOptions& options);

}  // namespace tw
