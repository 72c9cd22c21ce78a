#include "passes/fold_shape_arithmetic.h"

#include <algorithm>

#include "expr/index.h"
#include "graph/known_values.h"
#include "graph/rewriter.h"

namespace tw {

Graph fold_shape_arithmetic(const Graph& graph) {
  KnownValues known(graph);
  Rewriter rewriter(graph, fold_shape_arithmetic);
  const auto is_constant = [&](ValueId value) { return known.is_constant(value); };
  for (const Node& node : graph.nodes()) {
    if (node.as<ReadSize>() != nullptr && known.depends_on_sizes_alone(node.inputs[0])) {
      const Expr size = as_size(known.formulas(node.inputs[0])[0]);
      if (size.defined() && provably_le(0, size)) {
        rewriter.replace_symbol(node.defines[0], size);
        continue;
      }
    }
    if (node.as<Compute>() == nullptr || node.inputs.empty()) {
      rewriter.copy(node);
      continue;
    }
    const ValueId value = node.outputs[0];
    if (known.depends_on_sizes_alone(value)) {
      const Shape& shape = graph.type(value).shape;
      const Expr body = rewriter.resized(table_of(Sizes()(shape), known.formulas(value)));
      rewriter.replace(value, rewriter.target().add_compute(shape, {body}, node.origins));
    } else if (is_constant(value) && !std::ranges::all_of(node.inputs, is_constant)) {
      rewriter.replace(value, rewriter.target().add_constant(known.tensor(value), node.origins));
    } else {
      rewriter.copy(node);
    }
  }
  return rewriter.finish();
}

}  // namespace tw
