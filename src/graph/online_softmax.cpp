#include "graph/online_softmax.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "expr/traverse.h"

namespace tw {
namespace {

Shape with_axis(Shape shape, Expr extent) {
  shape.push_back(extent);
  return shape;
}

Expr power_of(const Graph& graph, ValueId scores, ValueId maximum) {
  const auto own = [&](ValueId value) {
    return graph.element(value, vars_over(graph.type(value).shape));
  };
  return exp(own(scores) - softmax_shift(own(maximum))) * kPowerScale;
}

/// A power as the last node reads it, whose variables are the row's, the column and the key.
Expr weight_of(const Graph& graph, ValueId powers, bool drops_nan) {
  const Shape& shape = graph.type(powers).shape;
  Indices at = vars_over(shape);
  at.back() = var(static_cast<int>(shape.size()), shape.back());
  const Expr power = graph.element(powers, at);
  return drops_nan ? select(eq(power, power), power, 0.0) : power;
}

}  // namespace

Expr softmax_shift(Expr maximum) {
  return select(eq(maximum, -INFINITY), constant(DType::F32, 0), maximum);
}

SoftmaxResults add_online_softmax(Graph& graph, const OnlineSoftmax& softmax,
                                  const Origins& origins) {
  const Shape matrix = with_axis(softmax.rows, softmax.keys);
  const Indices at = vars_over(matrix);
  const auto reduced = [&](Reducer reducer, ValueId value) {
    return graph.add_compute(softmax.rows, {graph.element(value, at), reducer, {softmax.keys}},
                             origins);
  };
  const ValueId products =
      graph.add_compute(matrix, {softmax.term, Reducer::Sum, {softmax.depth}}, origins);
  const Expr score = replace_loads(softmax.score, [&](Expr read) {
    return read == score_product() ? graph.element(products, at) : read;
  });
  const ValueId scores = graph.add_compute(matrix, {score}, origins);
  const ValueId maximum = reduced(Reducer::Max, scores);
  const ValueId powers = graph.add_compute(matrix, {power_of(graph, scores, maximum)}, origins);
  const ValueId total = reduced(Reducer::Sum, powers);

  const int rank = static_cast<int>(softmax.rows.size());
  Indices swapped(rank);
  swapped.insert(swapped.end(), {var(rank + 1, softmax.keys), var(rank, softmax.columns)});
  const Expr term =
      weight_of(graph, powers, softmax.drops_nan) * substitute(softmax.value, swapped);
  return {graph.add_compute(with_axis(softmax.rows, softmax.columns),
                            {term, Reducer::Sum, {softmax.keys}}, origins),
          maximum, total};
}

std::optional<bool> match_online_softmax(const Graph& graph, int first) {
  using enum Reducer;
  constexpr std::array<Reducer, kOnlineSoftmaxNodes> kReducers = {Sum, None, Max, None, Sum, Sum};
  if (first + kOnlineSoftmaxNodes > std::ssize(graph.nodes())) return std::nullopt;
  const std::span<const Node> nodes = std::span(graph.nodes()).subspan(first, kOnlineSoftmaxNodes);
  for (size_t i = 0; i < nodes.size(); ++i) {
    const auto* compute = nodes[i].as<Compute>();
    if (compute == nullptr || compute->reducer != kReducers[i] || is_scheduled(nodes[i]) ||
        compute->body.dtype() != DType::F32 || nodes[i].origins != nodes[0].origins)
      return std::nullopt;
  }
  const auto result = [&](int position) { return nodes[position].outputs[0]; };
  const auto body = [&](int position) { return body_over_values(nodes[position]); };
  const Shape& matrix = graph.type(result(0)).shape;
  const Indices at = vars_over(matrix);
  const auto reduces = [&](int position, int source) {
    return nodes[position].as<Compute>()->reduce_extents == Shape{matrix.back()} &&
           graph.type(result(source)).shape == matrix &&
           body(position) == graph.element(result(source), at);
  };
  const auto reads_own_product = [&](Expr read) {
    return read.id() != result(0) || read == graph.element(result(0), at);
  };
  if (matrix.size() < 3 || !reduces(2, 1) || !reduces(4, 3) ||
      body(3) != power_of(graph, result(1), result(2)) || body(0).op() != Op::Mul ||
      body(5).op() != Op::Mul || !std::ranges::all_of(loads_in(body(1)), reads_own_product))
    return std::nullopt;
  for (const bool drops_nan : {false, true}) {
    if (body(5).arg(0) == weight_of(graph, result(3), drops_nan)) return drops_nan;
  }
  return std::nullopt;
}

}  // namespace tw
