#include "graph/code_size.h"

#include <algorithm>

#include "expr/traverse.h"
#include "graph/access.h"

namespace tw {

int divisions_along(Expr expr, int axis) {
  int count = 0;
  visit(expr, [&](Expr part) {
    if (axis < 0 || !part.uses_var(axis) || !part.has_symbol()) return false;
    const bool divides = part.op() == Op::Div || part.op() == Op::Mod;
    count += divides && part.dtype() == DType::Index && !part.arg(1).is_const() ? 1 : 0;
    return true;
  });
  return count;
}

int code_size(Expr expr, int vector_axis) {
  // Both take a few instructions for each lane. The counts are guesses.
  constexpr int kGather = 40;
  constexpr int kDivision = 12;
  const auto differs_by_lane = [&](Expr subscript) {
    return std::ranges::any_of(loads_in(subscript), [&](Expr read) {
      return vector_axis >= 0 && read.uses_var(vector_axis);
    });
  };
  int size = arithmetic_cost(expr) + kDivision * divisions_along(expr, vector_axis);
  for (const Expr read : loads_in(expr))
    size += std::ranges::any_of(read.args(), differs_by_lane) ? kGather : 1;
  return size;
}

int code_size(const Graph& graph, const Node& node) {
  const Shape& shape = graph.type(node.outputs[0]).shape;
  return code_size(node.as<Compute>()->body, innermost_axis(shape, static_cast<int>(shape.size())));
}

}  // namespace tw
