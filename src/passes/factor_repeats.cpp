#include "passes/factor_repeats.h"

#include <algorithm>

#include "expr/index.h"
#include "expr/interval.h"
#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/dependencies.h"
#include "graph/fusion_limits.h"
#include "graph/rewriter.h"
#include "passes/patterns.h"
#include "passes/repeats.h"

namespace tw {
namespace {

/// Some columns of a concatenation along the last axis.
struct ConcatPart {
  Interval columns;
  Expr body;
};
using ConcatParts = std::vector<ConcatPart>;

void collect_parts(Expr body, Expr column, Interval columns, ConcatParts& parts) {
  const Expr test = body.op() == Op::Guard ? body.arg(0) : Expr();
  if (!test.defined() || test.op() != Op::Lt || test.arg(0) != column || !test.arg(1).is_const()) {
    if (!columns.empty()) parts.push_back({columns, body});
    return;
  }
  const int64_t cut = *test.arg(1).as_int();
  collect_parts(body.arg(1), column, columns.within({0, cut}), parts);
  collect_parts(body.arg(2), column, columns.within({cut, INT64_MAX}), parts);
}

int64_t width_of(const ConcatParts& parts) {
  int64_t width = 0;
  for (const ConcatPart& part : parts) width += part.columns.size();
  return width;
}

/// The parts side by side. `element` gets a part and the column that it had before.
Expr side_by_side(const ConcatParts& parts, Expr column,
                  FunctionRef<Expr(const ConcatPart&, Expr)> element) {
  std::vector<Expr> ends;
  std::vector<Expr> pieces;
  int64_t end = 0;
  for (const ConcatPart& part : parts) {
    pieces.push_back(element(part, column + (part.columns.begin - end)));
    ends.emplace_back(end += part.columns.size());
  }
  return piecewise(column, ends, pieces);
}

/// Parts whose rows repeat along one axis.
struct RepeatedParts {
  int axis = 0;
  Expr period;
  ConcatParts parts;
};

/// A dense layer on a concatenation, of which some parts repeat.
struct RepeatedProduct {
  WeightedSum sum;
  std::vector<RepeatedParts> repeated;
  ConcatParts others;
};

/// Moves out of `product.others` the parts that repeat along an axis, if that saves enough.
void separate_repeats(RepeatedProduct& product, const Shape& shape, int axis) {
  // A second GEMM must take this many of the columns, and one in this many. Both are guesses.
  constexpr int64_t kFewestColumns = 16;
  constexpr int64_t kSmallestShare = 8;
  if (!saves_work(shape[axis], 1)) return;
  RepeatedParts repeated{axis};
  ConcatParts others;
  std::vector<Expr> bodies;
  for (const ConcatPart& part : product.others) {
    bodies.push_back(part.body);
    const std::optional<Expr> period = period_along(var(axis, shape[axis]), bodies);
    if (period && saves_work(shape[axis], *period)) {
      repeated.period = *period;
      repeated.parts.push_back(part);
    } else {
      bodies.pop_back();
      others.push_back(part);
    }
  }
  const int64_t saved = width_of(repeated.parts);
  if (others.empty() || saved < kFewestColumns || saved * kSmallestShare < *shape.back().as_int())
    return;
  product.repeated.push_back(std::move(repeated));
  product.others = std::move(others);
}

std::optional<RepeatedProduct> find_repeats(const Graph& graph, const Uses& uses,
                                            const Node& node) {
  if (!may_restructure(node.origins)) return std::nullopt;
  const std::optional<WeightedSum> sum = weighted_sum(graph, node);
  if (!sum || node.as<Compute>()->reduce_extents.size() != 1 || !is_direct_load(sum->activation) ||
      sum->activation.args().empty())
    return std::nullopt;
  const Node& concat = graph.producer(sum->activation.id());
  const Shape& shape = graph.type(sum->activation.id()).shape;
  const Shape space = iteration_space(graph, node);
  const Indices axes = vars_over(space);
  if (!is_map(concat) || uses.count(concat.outputs[0]) != 1 || axes.size() < 2 ||
      !shape.back().is_const())
    return std::nullopt;
  const uint64_t depth_and_column = axes.back().vars() | axes[axes.size() - 2].vars();
  const auto rows = sum->activation.args().first(shape.size() - 1);
  if (sum->activation.args().back() != axes.back() || space.back() != shape.back() ||
      (sum->weights.vars() & ~depth_and_column) != 0 ||
      std::ranges::any_of(rows, [&](Expr row) { return (row.vars() & depth_and_column) != 0; })) {
    return std::nullopt;
  }

  RepeatedProduct product{*sum};
  collect_parts(body_over_values(concat), vars_over(shape).back(), {0, *shape.back().as_int()},
                product.others);
  for (int axis = 0; axis < std::ssize(rows); ++axis) separate_repeats(product, shape, axis);
  return product.repeated.empty() ? std::nullopt : std::optional(std::move(product));
}

ValueId add_factored(const Graph& graph, const Node& node, const RepeatedProduct& product,
                     Rewriter& rewriter) {
  Graph& target = rewriter.target();
  const Shape& concat_shape = graph.type(product.sum.activation.id()).shape;
  const Shape& shape = graph.type(node.outputs[0]).shape;
  const int rank = static_cast<int>(shape.size());

  // The product of some parts with their weights, over `result_shape`, reading them at `rows`.
  const auto multiply = [&](const ConcatParts& parts, Shape parts_shape, const Shape& result_shape,
                            Indices rows) {
    const int64_t width = width_of(parts);
    parts_shape.back() = width;
    const Indices axes = vars_over(parts_shape);
    const Expr joined = side_by_side(parts, axes.back(), [&](const ConcatPart& part, Expr column) {
      Indices at = axes;
      at.back() = column;
      return rewriter.translate(substitute(part.body, at));
    });
    const ValueId left = target.add_compute(parts_shape, {joined},
                                            graph.producer(product.sum.activation.id()).origins);
    const Expr picked = side_by_side(parts, var(0, width), [&](const ConcatPart&, Expr row) {
      Indices at(rank - 1);
      at.insert(at.end(), {var(1, shape.back()), row});
      return rewriter.translate(substitute(product.sum.weights, at));
    });
    const ValueId right = target.add_compute({width, shape.back()}, {picked}, node.origins);
    rows.back() = var(static_cast<int>(result_shape.size()), width);
    const Expr term = target.element(left, rows) *
                      target.element(right, Indices{rows.back(), vars_over(result_shape).back()});
    return target.add_compute(result_shape, {term, Reducer::Sum, {width}}, node.origins);
  };

  const Indices rows(product.sum.activation.args().begin(), product.sum.activation.args().end());
  Expr shares;
  for (const auto& [axis, period, parts] : product.repeated) {
    Shape once_shape = concat_shape;
    once_shape[axis] = period;
    once_shape.back() = shape.back();
    const ValueId once = multiply(parts, once_shape, once_shape, vars_over(once_shape));
    Indices at = rows;
    at[axis] = at[axis] % period;
    at.back() = vars_over(shape).back();
    shares = shares.defined() ? shares + target.element(once, at) : target.element(once, at);
  }
  const ValueId rest = multiply(product.others, concat_shape, shape, rows);
  return target.add_compute(shape, {target.element(rest, vars_over(shape)) + shares}, node.origins);
}

}  // namespace

Graph factor_repeats(const Graph& graph) {
  const Uses uses(graph);
  Rewriter rewriter(graph, factor_repeats);
  return rewriter.run([&](const Node& node) {
    const std::optional<RepeatedProduct> product = find_repeats(graph, uses, node);
    if (product) rewriter.replace(node.outputs[0], add_factored(graph, node, *product, rewriter));
    return product.has_value();
  });
}

}  // namespace tw
