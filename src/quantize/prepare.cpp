#include "quantize/prepare.h"

#include "passes/common_subexpressions.h"
#include "passes/dead_code.h"
#include "passes/factor_repeats.h"
#include "passes/fold_constants.h"
#include "passes/fold_shape_arithmetic.h"
#include "passes/hoist_repeats.h"
#include "passes/inline_views.h"
#include "passes/merge_operators.h"
#include "passes/unify_symbols.h"

namespace tw::quantize {

std::vector<Graph> prepared_graphs(const Graph& imported, const CompileOptions& options) {
  Graph plain = dead_code(unify_symbols(fold_shape_arithmetic(imported)));
  plain = fold_without_widening(dead_code(choose_layouts(plain)));
  plain = dead_code(common_subexpressions(inline_views(plain)));
  // The user's limits on fusion are attached when the graph is compiled, too late for a merge here.
  if (!options.rules.scopes.empty()) return {plain};

  const auto runs = [&](std::string_view pass) {
    return switched(options.rules.passes, pass).value_or(options.level >= 3);
  };
  const auto factored = [&](const Graph& graph) {
    return fold_without_widening(
        dead_code(inline_views(runs("factor_repeats") ? factor_repeats(graph) : graph)));
  };
  const Graph hoisted = runs("hoist_repeats") ? dead_code(hoist_repeats(plain)) : plain;
  std::vector<Graph> graphs;
  if (runs("merge_operators"))
    graphs.push_back(factored(merge_operators(hoisted, Layers::Sequential)));
  graphs.push_back(factored(hoisted));
  graphs.push_back(std::move(plain));
  return graphs;
}

}  // namespace tw::quantize
