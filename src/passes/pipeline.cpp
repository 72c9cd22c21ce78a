#include "passes/pipeline.h"

#include <algorithm>
#include <functional>
#include <set>

#include "graph/rewriter.h"
#include "passes/apply_rules.h"
#include "passes/attach_limits.h"
#include "passes/attention/stream_attention.h"
#include "passes/bags/bags.h"
#include "passes/common_subexpressions.h"
#include "passes/dead_code.h"
#include "passes/expand_forests.h"
#include "passes/factor_repeats.h"
#include "passes/fold_constants.h"
#include "passes/fold_scales.h"
#include "passes/fold_shape_arithmetic.h"
#include "passes/hoist_repeats.h"
#include "passes/inline_elementwise.h"
#include "passes/inline_views.h"
#include "passes/interleave_slices.h"
#include "passes/lay_out_tables.h"
#include "passes/loops/loops.h"
#include "passes/merge_operators.h"
#include "passes/narrow/narrow.h"
#include "passes/narrow/sink_decodes.h"
#include "passes/narrow/tensor_cores.h"
#include "passes/order_for_memory.h"
#include "passes/own_outputs.h"
#include "passes/prepare_contractions.h"
#include "passes/select_schedules.h"
#include "passes/split_concats.h"
#include "passes/stream_top_k.h"
#include "passes/unify_symbols.h"
#include "passes/unroll_loops.h"
#include "passes/winograd.h"

namespace tw {
namespace {

/// Not in the table below, since it runs before the user's limits are attached.
constexpr const char* kUnroll = "unroll_loops";

struct PipelineEntry {
  int level;  ///< The lowest at which it runs.
  std::string_view name;
  std::function<Graph(const Graph&)> run;
  bool by_default = true;  ///< The user's switch wins over this, and over the level.
};

std::vector<PipelineEntry> pipeline(const RewriteChoice& rewrites = {},
                                    const Preferences& wanted = {}) {
  const auto rules = [rewrites](const Graph& source) { return apply_rules(source, rewrites); };
  const auto merge = [layers = wanted.layers](const Graph& source) {
    return merge_operators(source, layers);
  };
  const auto convolutions = [relaxed = rewrites.relaxed_math,
                             guarded = wanted.takes_shortcuts](const Graph& source) {
    if (relaxed) return winograd(source, WinogradForm::Relaxed);
    return guarded ? winograd(source, WinogradForm::Guarded) : source;
  };
  const auto integers = [wanted](const Graph& source) {
    if (!wanted.keeps_narrow && !wanted.tensor_cores) return source;
    return integer_gemms(source, wanted.dots, !wanted.tensor_cores);
  };
  const auto for_tensor_cores = [precision = wanted.tensor_cores](auto* pass) {
    return [=](const Graph& source) { return precision ? pass(source, *precision) : source; };
  };
  const bool has_tensor_cores = wanted.tensor_cores.has_value();
  const auto if_narrow = [keeps = wanted.keeps_narrow](Rewriter::Pass pass) -> Rewriter::Pass {
    if (keeps) return pass;
    return [](const Graph& source) { return source; };
  };
  // Without `keeps_narrow`, tensor cores take whole matrices, with no decoding or padding in them.
  const bool has_integer_gemms = wanted.keeps_narrow || has_tensor_cores;
  const bool pads_in_gemms = wanted.keeps_narrow && has_tensor_cores;
  const auto bf16 = [rounds = wanted.rounds_to_bf16](const Graph& source) {
    return rounds ? round_to_bf16(source) : source;
  };
  const auto attention = [streams = wanted.streams_softmax](const Graph& source) {
    return streams ? stream_attention(source) : source;
  };
  // A back end either shares library calls among its workers, or leaves them to its host.
  const auto top_k = [shares = wanted.plans_library_calls](const Graph& source) {
    return shares ? stream_top_k(source) : source;
  };
  const auto forests = [shares = wanted.plans_library_calls](const Graph& source) {
    return shares ? source : expand_forests(source);
  };
  const auto bags = [keeps_kernels = !wanted.plans_library_calls](const Graph& source) {
    return embedding_bags(source, keeps_kernels);
  };
  return {
      {0, "expand_forests", forests, !wanted.plans_library_calls},
      // Simplify sizes.
      {1, "fold_shape_arithmetic", fold_shape_arithmetic},
      {1, "unify_symbols", unify_symbols},
      {0, "dead_code", dead_code},
      // Remove views, constant work and duplicates.
      {1, "sink_decodes", sink_decodes},
      {1, "choose_layouts", choose_layouts},
      {1, "dead_code", dead_code},
      {1, "integer_gemms", integers, has_integer_gemms},
      {1, "dead_code", dead_code, has_integer_gemms},
      {1, "fold_constants", if_narrow(fold_without_widening), wanted.keeps_narrow},
      {1, "inline_decodes", if_narrow(inline_decodes), wanted.keeps_narrow},
      {1, "dead_code", dead_code, wanted.keeps_narrow},
      {1, "fold_constants", fold_constants},
      {1, "apply_rules", rules},
      {1, "inline_views", inline_views},
      {1, "common_subexpressions", common_subexpressions},
      {1, "dead_code", dead_code},
      // Pool the rows of tables.
      {1, "embedding_bags", bags},
      {1, "merge_bags", merge_bags},
      // Take work out of loops.
      {3, "hoist_invariants", hoist_invariants, !wanted.unrolls_loops},
      {3, "count_loops", count_loops, !wanted.unrolls_loops},
      {3, "hoist_projections", hoist_projections, !wanted.unrolls_loops},
      {1, "fold_scales", fold_scales, rewrites.relaxed_math},
      {1, "dead_code", dead_code},
      // Restructure the whole model.
      {3, "hoist_repeats", hoist_repeats},
      {1, "dead_code", dead_code},
      {3, "merge_operators", merge},
      {3, "factor_repeats", factor_repeats},
      {3, "winograd", convolutions, wanted.uses_winograd},
      {1, "round_to_bf16", bf16, wanted.rounds_to_bf16},
      {1, "inline_views", inline_views},
      {1, "dead_code", dead_code},
      {1, "fold_constants", fold_constants},
      // Fuse, and get ready for kernels.
      {0, "split_concats", split_concats},
      {1, "inline_padding", for_tensor_cores(inline_padding), pads_in_gemms},
      {1, "dead_code", dead_code, pads_in_gemms},
      {1, "inline_elementwise", inline_elementwise},
      {1, "apply_rules", rules},
      {1, "lay_out_tables", lay_out_tables},
      {1, "dead_code", dead_code},
      {3, "interleave_slices", interleave_slices},
      {3, "order_for_memory", order_for_memory},
      {0, "prepare_contractions", prepare_contractions},
      {3, "hoist_invariants", hoist_invariants, !wanted.unrolls_loops},  // The copies just made.
      {2, "stream_top_k", top_k, wanted.plans_library_calls},
      {2, "stream_attention", attention, wanted.streams_softmax},
      {2, "dead_code", dead_code, wanted.streams_softmax},
      {0, "feed_tensor_cores", for_tensor_cores(feed_tensor_cores), has_tensor_cores},
      {0, "dead_code", dead_code, has_tensor_cores},
      {0, "own_outputs", own_outputs},
  };
}

}  // namespace

Graph optimize(const Graph& graph, const PassOptions& options,
               FunctionRef<void(std::string_view, const Graph&)> observe) {
  const auto& [level, relaxed_math, rules, wanted] = options;
  Graph current = select_schedules(graph, wanted.schedules);
  if (wanted.unrolls_loops && switched(rules.passes, kUnroll).value_or(level >= 3)) {
    current = unroll_loops(current, wanted.layers);
    observe(kUnroll, current);
  }
  if (!rules.scopes.empty()) current = attach_limits(current, rules).graph;
  for (const PipelineEntry& pass : pipeline({relaxed_math, rules.rewrites}, wanted)) {
    if (!switched(rules.passes, pass.name).value_or(level >= pass.level && pass.by_default))
      continue;
    current = pass.run(current);
    observe(pass.name, current);
  }
  return current;
}

std::vector<std::string> optional_pass_names() {
  std::set<std::string> names = {kUnroll};
  for (const PipelineEntry& pass : pipeline()) {
    if (!is_required_pass(pass.name)) names.emplace(pass.name);
  }
  return {names.begin(), names.end()};
}

bool is_required_pass(std::string_view name) {
  return std::ranges::any_of(
      pipeline(), [&](const PipelineEntry& pass) { return pass.name == name && pass.level == 0; });
}

}  // namespace tw
