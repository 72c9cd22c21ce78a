#include "passes/merge_operators.h"

#include "passes/dead_code.h"
#include "passes/merging/stages.h"

namespace tw {

Graph merge_operators(const Graph& graph, Layers layers) {
  // Weights go first: a layer's state is also the next layer's input, and sharing that activation
  // would tie the next layer's projections to the recurrence.
  Graph merged = share_weights(graph, layers);
  merged = share_activations(merged);
  merged = batch_siblings(merged);
  merged =
      sink_into_concats(merged, [&](const Graph& body) { return merge_operators(body, layers); });
  return dead_code(merged);
}

}  // namespace tw
