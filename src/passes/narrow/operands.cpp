#include "passes/narrow/operands.h"

#include <algorithm>

#include "expr/traverse.h"

namespace tw {

bool NarrowOperands::can_pad(const Shape& shape, std::span<const Expr> at, Expr term) {
  const auto axis = std::ranges::find(at, term);
  return axis != at.end() && shape[axis - at.begin()] == term.arg(0) &&
         std::ranges::count_if(at, [&](Expr index) { return index.uses_var(term.id()); }) == 1;
}

Expr NarrowOperands::add(Shape shape, Expr body, Indices at, Expr term, Expr padded_term,
                         const Origins& origins) {
  if (padded_term != term) {
    const auto axis = std::ranges::find(at, term) - at.begin();
    at.erase(at.begin() + axis);
    at.push_back(padded_term);
    shape.erase(shape.begin() + axis);
    shape.push_back(padded_term.arg(0));
    Indices old_axes = vars_over(shape);
    const Expr last = old_axes.back();
    std::rotate(old_axes.begin() + axis, old_axes.end() - 1, old_axes.end());
    body = guard(lt(last, term.arg(0)), substitute(body, old_axes), constant(body.dtype(), 0));
  }
  const auto [first, last] = by_hash_.equal_range(body.hash());
  for (auto known = first; known != last; ++known) {
    const ValueId value = known->second;
    if (graph_.type(value).shape == shape && body_over_values(graph_.producer(value)) == body)
      return graph_.element(value, at);
  }
  const ValueId value = graph_.add_compute(std::move(shape), {body}, origins);
  by_hash_.emplace(body.hash(), value);
  return graph_.element(value, at);
}

}  // namespace tw
