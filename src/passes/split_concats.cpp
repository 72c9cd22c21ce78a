#include "passes/split_concats.h"

#include <algorithm>
#include <utility>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/rewriter.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// Both are guesses. Up to the first, a kernel's compile time grows about as its parts do.
constexpr size_t kMostParts = 192;
constexpr size_t kPartsInRun = 96;

/// Whether each part has all the points between its neighbours' ends.
bool is_in_order(const Concatenation& pieces) {
  Expr begin = 0;
  return std::ranges::all_of(pieces.ends,
                             [&](Expr end) { return provably_le(std::exchange(begin, end), end); });
}

/// Adds a node for each run of parts, and returns the concatenation of those.
Concatenation add_runs(const Concatenation& pieces, const Shape& whole, const Origins& origins,
                       Graph& target) {
  const size_t count = pieces.parts.size();
  const size_t runs = (count + kPartsInRun - 1) / kPartsInRun;
  const int axis = pieces.axis.id();
  Concatenation joined{pieces.axis};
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

}  // namespace

Graph split_concats(const Graph& graph) {
  Rewriter rewriter(graph, split_concats);
  return rewriter.run([&](const Node& node) {
    if (!is_map(node) || node.as<Compute>()->body.op() != Op::Guard) return false;
    Concatenation pieces = as_concatenation(rewriter.translate(body_over_values(node)));
    if (pieces.parts.size() <= kMostParts || !is_in_order(pieces)) return false;
    const Shape& shape = graph.type(node.outputs[0]).shape;
    while (pieces.parts.size() > kMostParts)
      pieces = add_runs(pieces, shape, node.origins, rewriter.target());
    rewriter.set_body(node, piecewise(pieces.axis, pieces.ends, pieces.parts));
    return true;
  });
}

}  // namespace tw
