#include "passes/attention/stream_attention.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/online_softmax.h"
#include "graph/rewriter.h"
#include "passes/attention/match_attention.h"

namespace tw {
namespace {

// All are guesses.
constexpr int64_t kShallowestHead = 4;
constexpr int64_t kDeepestHead = 256;
constexpr int64_t kLargestGroup = 16;
/// With fewer of both, and no open size, the scores are too few to matter.
constexpr int64_t kFewestQueries = 8;
constexpr int64_t kFewestKeys = 16;
/// Runs come in pairs, so that an odd number of heads can be shared evenly.
constexpr int64_t kKeysInTwoRuns = 128;
constexpr int64_t kMostRuns = 16;

/// How the second product's axes become the rows of an online softmax.
struct RowLayout {
  Shape rows;        ///< The other axes, the run of keys, the query, the head in its group.
  Indices old_axes;  ///< The product's variables in terms of those; the column's is left out.
  Indices new_axes;  ///< The inverse; the run's is left out.
};

/// The number of consecutive positions of `axis` that read the same keys and values, or 1.
int64_t group_along(int axis, Expr extent, Expr shared, int spare_var) {
  const int64_t heads = extent.as_int().value_or(1);
  for (int64_t size = std::min(heads, kLargestGroup); size > 1; --size) {
    if (heads % size != 0) continue;
    Indices split(axis + 1);
    split[axis] = var(axis, heads / size) * size + var(spare_var, size);
    if (!substitute(shared, split).uses_var(spare_var)) return size;
  }
  return 1;
}

RowLayout lay_out_rows(const AttentionMatch& match, const Shape& shape) {
  const int rank = static_cast<int>(shape.size());
  const Expr shared = match.key * match.value;
  int query = -1;
  for (int axis = 0; axis < rank; ++axis) {
    if (axis == match.column_axis || shape[axis] == 1 || shared.uses_var(axis)) continue;
    if (query < 0 ||
        shape[axis].as_int().value_or(INT64_MAX) >= shape[query].as_int().value_or(INT64_MAX))
      query = axis;
  }
  int head = -1;
  int64_t group = 1;
  for (int axis = 0; axis < rank && group == 1; ++axis) {
    if (axis != match.column_axis && axis != query)
      group = group_along(head = axis, shape[axis], shared, rank + 2);
  }

  RowLayout layout{.old_axes = Indices(rank)};
  const auto add_axis = [&](Expr extent, Expr position) {
    layout.rows.push_back(extent);
    layout.new_axes.push_back(position);
    return var(static_cast<int>(layout.rows.size()) - 1, extent);
  };
  const Indices axes = vars_over(shape);
  for (int axis = 0; axis < rank; ++axis) {
    if (axis == match.column_axis || axis == query || shape[axis] == 1) continue;
    const int64_t size = axis == head ? group : 1;
    layout.old_axes[axis] = add_axis(shape[axis] / size, axes[axis] / size) * size;
  }
  add_axis(1, 0);
  const Expr own_query = query < 0 ? add_axis(1, 0) : add_axis(shape[query], axes[query]);
  if (query >= 0) layout.old_axes[query] = own_query;
  const Expr own_head = add_axis(group, group > 1 ? axes[head] % group : 0);
  if (group > 1) layout.old_axes[head] = layout.old_axes[head] + own_head;
  return layout;
}

bool is_worth_streaming(const AttentionMatch& match, Expr queries, Expr keys, Expr columns) {
  const auto suits = [](Expr width) {
    return width.is_const() && *width.as_int() >= kShallowestHead &&
           *width.as_int() <= kDeepestHead;
  };
  return suits(match.depth) && suits(columns) &&
         (!keys.is_const() || (*keys.as_int() >= kFewestKeys &&
                               queries.as_int().value_or(kFewestQueries) >= kFewestQueries));
}

/// The product's quotient by a constant goes straight into `exp`, whose own error is larger than
/// that of a reciprocal.
Expr without_division(Expr score) {
  return transform(
      score, [](Expr part) { return part.has_load(); },
      [](Expr part) {
        if (part.op() != Op::Div || part.arg(0) != score_product() || !part.arg(1).is_const())
          return part;
        const Expr inverse = constant(DType::F32, 1) / part.arg(1);
        return std::isnormal(static_cast<float>(inverse.value().as_float()))
                   ? score_product() * inverse
                   : part;
      });
}

class AttentionStreamer {
 public:
  explicit AttentionStreamer(const Graph& graph)
      : graph_(graph), uses_(graph), rewriter_(graph, stream_attention) {}

  Graph run() {
    return rewriter_.run([&](const Node& node) {
      const std::optional<AttentionMatch> match = match_attention(graph_, uses_, node);
      return match ? rewrite(node, *match) : divide_in_copy(node);
    });
  }

 private:
  Expr translate(Expr expr) const {
    return replace_loads(expr, [&](Expr read) {
      return read == score_product() ? read : with_tensor(read, rewriter_[read.id()]);
    });
  }

  bool rewrite(const Node& node, const AttentionMatch& match) {
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    const Expr keys = node.as<Compute>()->reduce_extents[0];
    const Expr columns = shape[match.column_axis];
    RowLayout layout = lay_out_rows(match, shape);
    const int rank = static_cast<int>(layout.rows.size());
    const int run_axis = rank - 3;
    const Expr queries = layout.rows[rank - 2];
    if (!is_worth_streaming(match, queries, keys, columns) ||
        match.query.uses_var(match.column_axis) || match.key.uses_var(match.column_axis))
      return false;
    const Expr runs = queries == keys ? 1
                                      : select(le(queries, kMostDecodedQueries),
                                               clamp(keys / kKeysInTwoRuns * 2, 1, kMostRuns), 1);
    layout.rows[run_axis] = runs;

    const Expr run_length = ceil_div(keys, max(runs, 1));
    const Expr key = var(run_axis, runs) * run_length + var(rank, run_length);
    Indices axes = layout.old_axes;
    axes[match.column_axis] = var(rank + 1, columns);
    axes.insert(axes.end(), {key, var(rank + 1, match.depth)});
    const auto in_run = [&](Expr expr, double past_end) {
      const Expr moved = substitute(translate(expr), axes);
      return runs == 1 ? moved : guard(lt(key, keys), moved, constant(DType::F32, past_end));
    };
    const OnlineSoftmax softmax{
        .rows = layout.rows,
        .keys = run_length,
        .depth = match.depth,
        .columns = columns,
        .term = substitute(translate(match.query), axes) * in_run(match.key, 0),
        .score = in_run(without_division(match.score), -INFINITY),
        .value = in_run(match.value, 0),
        .drops_nan = match.zeros == AttentionMatch::Zeros::AllNan};
    SoftmaxResults results = add_online_softmax(rewriter_.target(), softmax, match.origins);
    if (runs != 1) results = joined_runs(results, softmax, node.origins);

    const Graph& target = rewriter_.target();
    Indices at = layout.new_axes;
    const Expr maximum = target.element(results.maximum, at);
    const Expr total = target.element(results.total, at);
    at.push_back(var(match.column_axis, columns));
    const Expr sum = target.element(results.sum, at);
    // Weights of zero still pass on a NaN or Inf among the values.
    const Expr body = match.zeros == AttentionMatch::Zeros::MaskedRows
                          ? select(eq(maximum, -INFINITY), sum, sum / total)
                      : softmax.drops_nan ? select(gt(total, 0), sum / total, sum - sum)
                                          : select(eq(keys, 0), sum, sum / total);
    rewriter_.set_compute(node, {body});
    quotients_[node.outputs[0]] = body;
    return true;
  }

  /// The same results for all the keys, as one run.
  SoftmaxResults joined_runs(const SoftmaxResults& parts, const OnlineSoftmax& softmax,
                             const Origins& origins) {
    Graph& target = rewriter_.target();
    const size_t run_axis = softmax.rows.size() - 3;
    const Expr runs = softmax.rows[run_axis];
    const auto over_runs = [&](Reducer reducer, ValueId part, ValueId weights) {
      Shape shape = target.type(part).shape;
      shape[run_axis] = 1;
      Indices at = vars_over(shape);
      at[run_axis] = var(static_cast<int>(shape.size()), runs);
      Expr term = target.element(part, at);
      if (weights >= 0)
        term = term * target.element(weights, std::span(at).first(softmax.rows.size()));
      return target.add_compute(shape, {term, reducer, {runs}}, origins);
    };
    const ValueId maximum = over_runs(Reducer::Max, parts.maximum, -1);
    Indices at = vars_over(softmax.rows);
    const Expr own = target.element(parts.maximum, at);
    at[run_axis] = 0;
    Expr weight = exp(own - softmax_shift(target.element(maximum, at)));
    // The run's total is NaN then, which is all that the division needs to know.
    if (softmax.drops_nan) weight = select(eq(weight, weight), weight, 0.0);
    const ValueId weights = target.add_compute(softmax.rows, {weight}, origins);
    const ValueId total = over_runs(Reducer::Sum, parts.total, weights);
    return {over_runs(Reducer::Sum, parts.sum, weights), maximum, total};
  }

  /// A copy that only puts the heads side by side takes the division with it.
  bool divide_in_copy(const Node& node) {
    if (!is_view(node) || !quotients_.contains(node.inputs[0]) || uses_.count(node.inputs[0]) != 1)
      return false;
    rewriter_.set_body(node,
                       substitute(quotients_[node.inputs[0]], node.as<Compute>()->body.args()));
    return true;
  }

  const Graph& graph_;
  Uses uses_;
  Rewriter rewriter_;
  std::unordered_map<ValueId, Expr> quotients_;  ///< Of the source's second products.
};

}  // namespace

Graph stream_attention(const Graph& graph) { return AttentionStreamer(graph).run(); }

}  // namespace tw
