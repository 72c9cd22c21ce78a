#include "passes/merge_operators.h"

#include "graph/rewriter.h"
#include "passes/dead_code.h"
#include "passes/merging/stages.h"

namespace tw {

Graph merge_operators(const Graph& graph) {
  Rewriter rewriter(graph, merge_operators);
  for (const Node& node : graph.nodes()) rewriter.copy(node);
  // Weights go first: a layer's state is also the next layer's input, and sharing that activation
  // would tie the next layer's projections to the recurrence.
  Graph merged = share_weights(rewriter.finish());
  merged = share_activations(merged);
  merged = dead_code(batch_siblings(merged));
  return dead_code(sink_into_concats(merged));
}

}  // namespace tw
