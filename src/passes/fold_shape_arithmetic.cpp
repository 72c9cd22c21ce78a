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
  return rewriter.run([&](const Node& node) {
    if (node.as<ReadSize>() != nullptr && known.depends_on_sizes_alone(node.inputs[0])) {
      const Expr size = as_size(known.formulas(node.inputs[0])[0]);
      if (size.defined() && provably_le(0, size)) {
        rewriter.replace_symbol(node.defines[0], size);
        return true;
      }
    }
    if (node.as<Compute>() == nullptr || node.inputs.empty()) return false;
    const ValueId value = node.outputs[0];
    if (known.depends_on_sizes_alone(value)) {
      const Dims dims = Sizes()(graph.type(value).shape);
      rewriter.set_compute(node, {rewriter.resized(table_of(dims, known.formulas(value)))});
      return true;
    }
    if (!is_constant(value) || std::ranges::all_of(node.inputs, is_constant)) return false;
    rewriter.replace(value, rewriter.target().add_constant(known.tensor(value), node.origins));
    return true;
  });
}

}  // namespace tw
