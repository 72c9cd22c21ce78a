#pragma once

#include <memory>
#include <string>

#include "base/executable.h"
#include "base/picks.h"
#include "base/product_precision.h"
#include "base/target.h"
#include "graph/fusion_rules.h"
#include "graph/graph.h"
#include "passes/pipeline.h"
#include "plan/plan.h"

namespace tw {

struct CompileOptions {
  int level = 3;               ///< -O0 to -O3.
  int threads = 0;             ///< 0: the cores that the affinity mask and the cgroup quota allow.
  std::string target;          ///< As in `cpu:x86-64-v3`. Empty: this machine.
  int64_t tile_bytes = 0;      ///< The private memory that tiles are cut to. 0: the target's.
  bool relaxed_math = false;   ///< Allows rewrites that change rounding, NaN, Inf or overflow.
  std::string dump_directory;  ///< Where to write the IR of every stage, if anywhere.
  /// On a GPU, dependent kernels share a launch if the device allows it.
  bool persistent_blocks = true;
  ProductPrecision precision = ProductPrecision::F32;  ///< Less needs tensor cores.
  FusionRules rules;
  TunedPicks tuned;  ///< Overrules the default schedules. It changes no result.
  Refinement refinement = Refinement::WhenRepeated;
};

[[nodiscard]] inline PassOptions pass_options(const CompileOptions& options,
                                              ScheduleTarget target) {
  return {options.level, options.relaxed_math, options.rules, target};
}

/// Compiles a graph for the CPU, once for all values of its symbolic sizes.
[[nodiscard]] std::unique_ptr<Executable> compile(const Graph& graph,
                                                  const CompileOptions& options);

/// The same for a target given in full, in place of `options.target`. Vectors wider than the
/// processor's still run, which is how one machine tests the schedules of another.
[[nodiscard]] std::unique_ptr<Executable> compile(const Graph& graph, const CompileOptions& options,
                                                  Target target);

}  // namespace tw
