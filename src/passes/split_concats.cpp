#include "passes/split_concats.h"

#include <algorithm>

#include <utility>
#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/rewriter.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// Up to here a kernel's compile time grows about as its parts do.
constexpr size_t kMostParts = 192;
constexpr size_t kPartsInRun = 96;

/// A body as `piecewise` takes it.
struct Pieces {
  Expr axis;
  std::vector<Expr> ends;
  std::vector<Expr> parts;

  void collect(Expr body) {
    const Expr test = body.op() == Op::Guard ? body.arg(0) : Expr();
    if (!test.defined() || test.op() != Op::Lt || test.arg(0) != axis || test.arg(1).vars() != 0 ||
        test.has_load())
      return parts.push_back(body);
    collect(body.arg(1));
    ends.push_back(test.arg(1));
    collect(body.arg(2));
  }

  /// Whether each part has all the points between its neighbours' ends.
  [[nodiscard]] bool is_in_order() const {
    Expr begin = 0;
    return std::ranges::all_of(
        ends, [&](Expr end) { return provably_le(std::exchange(begin, end), end); });
  }
};

/// Adds a node for each run of parts, and returns the concatenation of those.
Pieces add_runs(const Pieces& pieces, const Shape& whole, const Origins& origins, Graph& target) {
  const size_t count = pieces.parts.size();
  const size_t runs = (count + kPartsInRun - 1) / kPartsInRun;
  const int axis = pieces.axis.id();
  Pieces joined{pieces.axis};
  for (size_t run = 0; run < runs; ++run) {
    const size_t first = run * count / runs;
    const size_t last = (run + 1) * count / runs;
    const Expr begin = first == 0 ? Expr(0) : pieces.ends[first - 1];
    Shape shape = whole;
    shape[axis] = pieces.ends[last - 1] - begin;
    Indices at = vars_over(shape);
    const Expr position = at[axis] + begin;
    at[axis] = position;
    std::vector<Expr> parts;
    for (size_t part = first; part < last; ++part)
      parts.push_back(substitute(pieces.parts[part], at));
    const Expr body = piecewise(position, std::span(pieces.ends).subspan(first), parts);
    at[axis] = pieces.axis - begin;
    joined.parts.push_back(target.element(target.add_compute(shape, {body}, origins), at));
    joined.ends.push_back(pieces.ends[last - 1]);
  }
  return joined;
}

/// The parts of a concatenation that has too many, or else none.
Pieces long_concat(const Node& node, const Rewriter& rewriter) {
  if (!is_map(node) || node.as<Compute>()->body.op() != Op::Guard) return {};
  const Expr test = node.as<Compute>()->body.arg(0);
  if (test.op() != Op::Lt || test.arg(0).op() != Op::Var) return {};
  Pieces pieces{test.arg(0)};
  pieces.collect(rewriter.translate(body_over_values(node)));
  pieces.ends.push_back(pieces.axis.arg(0));
  return pieces.parts.size() > kMostParts && pieces.is_in_order() ? pieces : Pieces();
}

}  // namespace

Graph split_concats(const Graph& graph) {
  Rewriter rewriter(graph, split_concats);
  for (const Node& node : graph.nodes()) {
    Pieces pieces = long_concat(node, rewriter);
    if (pieces.parts.empty()) {
      rewriter.copy(node);
      continue;
    }
    const Shape& shape = graph.type(node.outputs[0]).shape;
    while (pieces.parts.size() > kMostParts)
      pieces = add_runs(pieces, shape, node.origins, rewriter.target());
    const Expr body = piecewise(pieces.axis, pieces.ends, pieces.parts);
    rewriter.replace(node.outputs[0], rewriter.target().add_compute(shape, {body}, node.origins));
  }
  return rewriter.finish();
}

}  // namespace tw
