#include "graph/copies.h"

#include "expr/index.h"
#include "expr/traverse.h"

namespace tw {
namespace {

/// A Load of a Constant that has one integer, as a literal.
Expr literal_or_same(const Graph& graph, Expr read) {
  const auto* constant = graph.producer(read.id()).as<Constant>();
  const bool is_single = constant != nullptr && constant->tensor.size() == 1;
  return is_single && is_integer(read.dtype()) && !read.has_check()
             ? Expr(read.dtype(), constant->tensor.at(0))
             : read;
}

bool is_copying_cast(Expr expr, Narrowing narrowing) {
  if (expr.op() != Op::Cast) return false;
  const DType from = expr.arg(0).dtype();
  return (from == DType::I32 && expr.dtype() == DType::I64) ||
         (from == DType::I64 && expr.dtype() == DType::I32 && narrowing == Narrowing::IsCopy);
}

}  // namespace

Expr copied_from(const Graph& graph, Expr element, Narrowing narrowing) {
  constexpr int kMostCopies = 32;  // A guess.
  for (int copies = 0; copies < kMostCopies; ++copies) {
    const Node& node = graph.producer(element.id());
    const auto* compute = node.as<Compute>();
    if (compute == nullptr || product(compute->reduce_extents) != 1) break;
    Expr source = replace_loads(substitute(body_over_values(node), element.args()),
                                [&](Expr read) { return literal_or_same(graph, read); });
    while (is_copying_cast(source, narrowing)) source = source.arg(0);
    if (source.op() != Op::Load || source.has_check()) break;
    element = source;
  }
  return element;
}

}  // namespace tw
