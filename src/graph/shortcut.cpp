#include "graph/shortcut.h"

#include "expr/index.h"

namespace tw {

Expr body_of(const Shortcut& shortcut, const Shape& summed, int first_summed) {
  const Expr is_first_term = eq(linearize(vars_over(summed, first_summed), summed), 0);
  const Expr zero = constant(shortcut.value.dtype(), 0);
  // A Select, unlike a Guard, says that the value is safe to compute where it is not used.
  return select(shortcut.applies, select(is_first_term, shortcut.value, zero), shortcut.term);
}

std::optional<Shortcut> find_shortcut(Reducer reducer, Expr body, const Shape& summed,
                                      int first_summed) {
  if (reducer != Reducer::Sum || body.op() != Op::Select || body.arg(1).op() != Op::Select ||
      body.dtype() != DType::F32 || body.has_check() || !provably_lt(0, product(summed)))
    return std::nullopt;
  const Shortcut shortcut{body.arg(0), body.arg(1).arg(1), body.arg(2)};
  if (((shortcut.applies.vars() | shortcut.value.vars()) >> first_summed) != 0 ||
      body_of(shortcut, summed, first_summed) != body)
    return std::nullopt;
  return shortcut;
}

std::optional<Shortcut> find_shortcut(const Graph& graph, const Node& node) {
  const auto* compute = node.as<Compute>();
  if (compute == nullptr || is_scheduled(node)) return std::nullopt;
  return find_shortcut(compute->reducer, compute->body, compute->reduce_extents,
                       static_cast<int>(graph.type(node.outputs[0]).shape.size()));
}

}  // namespace tw
