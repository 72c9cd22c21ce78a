#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "graph/directives.h"
#include "graph/fusion_rules.h"
#include "graph/graph.h"

namespace tw {

struct PassOptions {
  int level = 3;
  bool relaxed_math = false;
  const FusionRules& rules;
  ScheduleTarget target = ScheduleTarget::Cpu;
};

/// Runs the graph passes of a level and a target, as the rules adjust them, and shows `observe` the
/// result of each.
[[nodiscard]] Graph optimize(const Graph& graph, const PassOptions& options,
                             FunctionRef<void(std::string_view pass, const Graph& result)> observe);

/// The passes that a user may switch on or off, sorted. No program can do without the others.
[[nodiscard]] std::vector<std::string> optional_pass_names();
[[nodiscard]] bool is_required_pass(std::string_view name);

}  // namespace tw
