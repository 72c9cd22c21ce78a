#include <utility>

#include "base/text.h"
#include "graph/text_form.h"
#include "graph/verify.h"
#include "passes/apply_rules.h"
#include "passes/common_subexpressions.h"
#include "passes/dead_code.h"
#include "passes/factor_repeats.h"
#include "passes/fold_constants.h"
#include "passes/fold_scales.h"
#include "passes/fold_shape_arithmetic.h"
#include "passes/inline_elementwise.h"
#include "passes/inline_views.h"
#include "passes/interleave_slices.h"
#include "passes/lay_out_tables.h"
#include "passes/loops/loops.h"
#include "passes/merge_operators.h"
#include "passes/order_for_memory.h"
#include "passes/own_outputs.h"
#include "passes/prepare_contractions.h"
#include "passes/unify_symbols.h"
#include "passes/unroll_loops.h"
#include "passes/winograd.h"
#include "support/compare.h"
#include "support/control_flow.h"
#include "support/random.h"
#include "support/random_graph.h"

namespace tw::test {
namespace {

struct NamedPass {
  const char* name;
  Graph (*run)(const Graph&);
};

const NamedPass kPasses[] = {
    {"unify_symbols", unify_symbols},
    {"fold_shape_arithmetic", fold_shape_arithmetic},
    {"choose_layouts", choose_layouts},
    {"dead_code", dead_code},
    {"fold_constants", fold_constants},
    {"common_subexpressions", common_subexpressions},
    {"apply_rules", [](const Graph& graph) { return apply_rules(graph, {}); }},
    {"hoist_invariants", hoist_invariants},
    {"count_loops", count_loops},
    {"hoist_projections", hoist_projections},
    {"fold_scales", fold_scales},
    {"merge_operators",
     [](const Graph& graph) { return merge_operators(graph, Layers::Sequential); }},
    {"unroll_loops", [](const Graph& graph) { return unroll_loops(graph, Layers::Overlap); }},
    {"merge_overlapping",
     [](const Graph& graph) { return merge_operators(graph, Layers::Overlap); }},
    {"factor_repeats", factor_repeats},
    {"winograd", [](const Graph& graph) { return winograd(graph, WinogradForm::Guarded); }},
    {"inline_views", inline_views},
    {"inline_elementwise", inline_elementwise},
    {"lay_out_tables", lay_out_tables},
    {"interleave_slices", interleave_slices},
    {"order_for_memory", order_for_memory},
    {"prepare_contractions", prepare_contractions},
    {"own_outputs", own_outputs},
};

/// Applies `passes` one after another, and compares the results after each.
void check_passes(const RandomModel& model, std::span<const NamedPass> passes) {
  Graph graph = model.graph;
  std::string text = brief_text(graph);
  std::vector<Tensors> expected;
  for (size_t i = 0; i < 2; ++i) expected.push_back(interpret(graph, model.requests[i]));
  for (const NamedPass& pass : passes) {
    SCOPED_TRACE(cat(pass.name, " on\n", text));
    ASSERT_NO_THROW(verify(graph = pass.run(graph)));
    const std::string before = std::exchange(text, brief_text(graph));
    for (size_t i = 0; i < expected.size() && text != before; ++i) {
      Tensors actual;
      ASSERT_NO_THROW(actual = interpret(graph, model.requests[i])) << text;
      ASSERT_TRUE(same_results(expected[i], actual)) << "\ngave\n" << text;
    }
  }
}

TEST(Passes, KeepTheResultsOfRandomGraphs) {
  for (const uint64_t seed : seeds(200)) {
    SCOPED_TRACE(cat("seed ", seed));
    // No pass may rely on another for being right, so some seeds try them in any order.
    std::vector<NamedPass> passes(std::begin(kPasses), std::end(kPasses));
    Random random(seed);
    for (size_t i = 0; seed % 3 == 0 && i < passes.size(); ++i)
      std::swap(passes[i], passes[random.below(std::ssize(passes))]);
    ASSERT_NO_FATAL_FAILURE(check_passes(random_model(seed), passes));
  }
}

TEST(Passes, KeepTheResultsOfLoopsAndBranches) {
  for (const Example& example : control_flow_examples()) {
    check_passes({parse_graph(example.text), {example.inputs, example.inputs}}, kPasses);
  }
}

}  // namespace
}  // namespace tw::test
