#include "graph/flops.h"

#include "expr/index.h"
#include "graph/dependencies.h"

namespace tw {
namespace {

/// A sum of squares, as in a variance, does not count.
bool sums_products(const Compute& compute) {
  const Expr term = compute.body;
  return compute.reducer == Reducer::Sum && term.op() == Op::Mul && term.arg(0) != term.arg(1) &&
         term.arg(0).has_load() && term.arg(1).has_load();
}

}  // namespace

Expr contraction_flops(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  Expr total = 0;
  for (size_t index = 0; index < live.size(); ++index) {
    if (!live[index]) continue;
    const Node& node = graph.nodes()[index];
    for (const Graph* body : subgraphs_of(node)) total = total + contraction_flops(*body);
    const auto* compute = node.as<Compute>();
    if (compute == nullptr || !sums_products(*compute)) continue;
    total =
        total + product(graph.type(node.outputs[0]).shape) * product(compute->reduce_extents) * 2;
  }
  return total;
}

}  // namespace tw
