#include "passes/prepare_contractions.h"

#include <algorithm>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/rewriter.h"

namespace tw {
namespace {

/// Adds a copy of `read` with the axes that it varies along, in order but for `last_axis`, and
/// returns the same element read from there.
Expr read_from_copy(Expr read, const Shape& space, int last_axis, const Origins& origins,
                    Graph& target) {
  Shape copy_shape;
  Indices subscripts;
  Indices renamed(space.size());
  const auto add_axis = [&](int axis) {
    renamed[axis] = var(static_cast<int>(copy_shape.size()), space[axis]);
    copy_shape.push_back(space[axis]);
    subscripts.push_back(var(axis, space[axis]));
  };
  for (int axis = 0; axis < std::ssize(space); ++axis) {
    if (axis != last_axis && read.uses_var(axis)) add_axis(axis);
  }
  add_axis(last_axis);
  return target.element(target.add_compute(copy_shape, {substitute(read, renamed)}, origins),
                        subscripts);
}

}  // namespace

Graph prepare_contractions(const Graph& graph) {
  // Both are guesses.
  constexpr int64_t kColumnsThatRepayACopy = 128;
  constexpr int64_t kRowsThatCrowdACache = 512;
  Rewriter rewriter(graph, prepare_contractions);
  for (const Node& node : graph.nodes()) {
    const std::optional<Factors> factors = match_contraction(graph, node);
    if (!factors) {
      rewriter.copy(node);
      continue;
    }
    const Shape space = iteration_space(graph, node);
    const int column = factors->column_axis;
    const int depth = innermost_axis(space, static_cast<int>(space.size()));
    const auto is_computed = [&](Expr read) {
      return graph.producer(node.inputs[read.id()]).as<Constant>() == nullptr;
    };
    const auto stride = [&](Expr read, int axis) {
      return stride_of(flat_offset(graph, node, read), axis);
    };
    // Many short rows that lie far apart, as one head's values do, fall into a few of a cache's
    // sets.
    const auto known = [](std::optional<Expr> size) {
      return size ? size->as_int().value_or(0) : 0;
    };
    const bool is_scattered =
        known(space[depth]) >= kRowsThatCrowdACache && known(space[column]) > 0 &&
        known(stride(factors->b.load, depth)) >= 4 * known(space[column]) &&
        std::ranges::any_of(vars_over(space), [&](Expr axis) {
          return axis.op() == Op::Var && !factors->b.load.uses_var(axis.id()) &&
                 known(axis.arg(0)) >= kColumnsThatRepayACopy;
        });
    const bool copy_right = is_computed(factors->b.load) &&
                            (is_scattered || stride(factors->b.load, column) != Expr(1));
    // A dot instruction reads several terms of a narrow A at once.
    const bool needs_words = factors->a.bits <= 16 && factors->a.load.uses_var(depth) &&
                             stride(factors->a.load, depth) != Expr(1);
    const bool lies_in_pieces = !stride(factors->a.load, depth) &&
                                space[column].as_int().value_or(0) >= kColumnsThatRepayACopy;
    const bool copy_left = is_computed(factors->a.load) && (needs_words || lies_in_pieces) &&
                           !is_windowed(graph, node);
    if (!copy_left && !copy_right) {
      rewriter.copy(node);
      continue;
    }
    const auto prepared = [&](Expr read) {
      const Expr own = with_tensor(read, rewriter[node.inputs[read.id()]]);
      const int last_axis = copy_left && read == factors->a.load    ? depth
                            : copy_right && read == factors->b.load ? column
                                                                    : -1;
      return last_axis < 0 ? own
                           : read_from_copy(own, space, last_axis, node.origins, rewriter.target());
    };
    rewriter.set_body(node, replace_loads(factors->to_expr(), prepared));
  }
  return rewriter.finish();
}

}  // namespace tw
