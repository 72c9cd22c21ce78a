#include "passes/stream_top_k.h"

#include <algorithm>

#include "expr/index.h"
#include "graph/rewriter.h"
#include "graph/shortlist.h"
#include "library/reservoir.h"
#include "passes/patterns.h"

namespace tw {
namespace {

// All are guesses.
constexpr int64_t kShortestRun = 2048;
constexpr int64_t kOpenRun = 8192;  ///< Where k or the length of a line is not known.
constexpr int64_t kScoresForEachKept = 16;
constexpr int64_t kMostRunsInLine = 32;

/// Nothing if a line is not worth cutting.
std::optional<int64_t> choose_run_length(Expr length, Expr k) {
  const int64_t known = length.as_int().value_or(0);
  const int64_t wanted = std::max({length.is_const() && k.is_const() ? kShortestRun : kOpenRun,
                                   k.as_int().value_or(0) * kScoresForEachKept,
                                   (known + kMostRunsInLine - 1) / kMostRunsInLine});
  if (k == 0 || k == length || (length.is_const() && known <= wanted) ||
      known > library::kMostContenders)
    return std::nullopt;
  return (wanted + kShortlistBlock - 1) / kShortlistBlock * kShortlistBlock;
}

/// Whether `value` is likely to be computed in the epilogue of a product.
bool follows_product(const Graph& graph, ValueId value, int maps) {
  const Node& producer = graph.producer(value);
  if (match_contraction(graph, producer)) return true;
  return maps > 0 && is_map(producer) && std::ranges::any_of(producer.inputs, [&](ValueId input) {
           return product(graph.type(input).shape) == product(graph.type(value).shape) &&
                  follows_product(graph, input, maps - 1);
         });
}

bool cut_into_runs(const Graph& graph, const Node& node, Rewriter& rewriter) {
  constexpr int kMostEpilogueMaps = 4;
  const auto* call = node.as<LibraryCall>();
  if (call == nullptr || call->function != "top_k" || node.outputs.size() != 2) return false;
  const auto& [dtype, shape] = graph.type(node.inputs[0]);
  const int64_t axis = call->ints[0];
  const Expr k = graph.type(node.outputs[0]).shape[axis];
  const std::optional<int64_t> run_length = choose_run_length(shape[axis], k);
  if (dtype != DType::F32 || !run_length || axis + 2 > kMaxRank ||
      product(std::span(shape).subspan(axis + 1)) != 1)
    return false;

  Graph& target = rewriter.target();
  if (!shape[axis].is_const()) {
    const Require fits{le(shape[axis], library::kMostContenders), "the axis is too long"};
    target.add({.operation = fits, .origins = node.origins}, {});
  }
  Shape parts(shape.begin(), shape.begin() + axis);
  parts.push_back(ceil_div(shape[axis], *run_length));
  Node first{.operation = LibraryCall{"shortlist", {axis, call->ints[1], *run_length}},
             .inputs = {rewriter[node.inputs[0]], rewriter[node.inputs[1]]},
             .origins = node.origins};
  if (!follows_product(graph, node.inputs[0], kMostEpilogueMaps)) {
    const Expr number = cast(DType::I64, linearize(vars_over(parts), parts));
    first.inputs.push_back(target.add_compute(parts, {number}, node.origins));
  }
  parts.push_back(min(k, *run_length));
  const ValueId shortlist = target.add(first, {{DType::U64, parts}}).outputs[0];

  const Node second{.operation = LibraryCall{"rank_shortlist", {std::ssize(shape), call->ints[1]}},
                    .inputs = {shortlist, first.inputs[1]},
                    .origins = node.origins};
  const std::vector<ValueId> results =
      target.add(second, {graph.type(node.outputs[0]), graph.type(node.outputs[1])}).outputs;
  for (size_t i = 0; i < results.size(); ++i) rewriter.replace(node.outputs[i], results[i]);
  return true;
}

}  // namespace

Graph stream_top_k(const Graph& graph) {
  Rewriter rewriter(graph, stream_top_k);
  return rewriter.run([&](const Node& node) { return cut_into_runs(graph, node, rewriter); });
}

}  // namespace tw
