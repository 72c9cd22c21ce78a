#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dots.h"
#include "base/function_ref.h"
#include "base/target.h"
#include "graph/directives.h"
#include "graph/fusion_rules.h"
#include "graph/graph.h"
#include "passes/layers.h"

namespace tw {

/// What a back end wants of the passes and of fusion. The defaults suit a plain CPU.
struct Preferences {
  ScheduleTarget schedules = ScheduleTarget::Cpu;  ///< Whose user-written schedules apply.
  /// Unrolls loops of a fixed count, since each iteration would go back to the host.
  bool unrolls_loops = false;
  Layers layers = Layers::Sequential;
  bool uses_winograd = true;
  /// Its lowering knows `Shortcut`, without which guarded Winograd also pays for the direct sum.
  bool takes_shortcuts = true;
  /// Independent branches of few rows may share a kernel, and so run on one worker.
  bool stitches_branches = true;
  bool streams_softmax = false;  ///< It has a kernel for graph/online_softmax.h.
  /// Its GEMMs read narrow weights as they are stored. Otherwise those are widened beforehand.
  bool keeps_narrow = false;
  DotSet dots;
  bool rounds_to_bf16 = false;  ///< The factors of GEMMs with constant weights.
  /// Its segments can hold library calls whose sizes are known. Otherwise all run between them.
  bool plans_library_calls = false;
  /// Set if it has tensor cores: what the factors of float32 GEMMs may be rounded to for them.
  std::optional<ProductPrecision> tensor_cores;
};

struct PassOptions {
  int level = 3;
  bool relaxed_math = false;
  const FusionRules& rules;
  Preferences preferences;
};

/// Runs the graph passes of a level and a back end, as the rules adjust them, and shows `observe`
/// the result of each.
[[nodiscard]] Graph optimize(const Graph& graph, const PassOptions& options,
                             FunctionRef<void(std::string_view pass, const Graph& result)> observe);

/// The passes that a user may switch on or off, sorted. No program can do without the others.
[[nodiscard]] std::vector<std::string> optional_pass_names();
[[nodiscard]] bool is_required_pass(std::string_view name);

}  // namespace tw
