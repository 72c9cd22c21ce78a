#pragma once

#include <string>

#include "base/picks.h"
#include "base/refinement.h"
#include "base/target.h"
#include "graph/fusion_rules.h"
#include "passes/pipeline.h"

namespace tw {

struct CompileOptions {
  int level = 3;               ///< -O0 to -O3.
  int threads = 0;             ///< 0: the cores that the affinity mask and the cgroup quota allow.
  std::string target;          ///< As in `cpu:x86-64-v3`. Empty: this machine.
  int64_t tile_bytes = 0;      ///< The private memory that tiles are cut to. 0: the target's.
  bool relaxed_math = false;   ///< Allows rewrites that change rounding, NaN, Inf or overflow.
  std::string dump_directory;  ///< Where to write the IR of every stage, if anywhere.
  /// On a GPU, dependent kernels run in one megakernel if the device allows it.
  bool persistent_blocks = true;
  ProductPrecision precision = ProductPrecision::F32;  ///< Lower ones need tensor cores.
  FusionRules rules;
  TunedPicks tuned;  ///< Overrules the default schedules. It changes no result.
  Refinement refinement = Refinement::WhenRepeated;
  /// Sets `Program::optimized`, which keeps the unpacked weights alive. It changes no code.
  bool keeps_graph = false;
};

[[nodiscard]] inline PassOptions pass_options(const CompileOptions& options,
                                              const Preferences& preferences) {
  return {options.level, options.relaxed_math, options.rules, preferences};
}

}  // namespace tw
