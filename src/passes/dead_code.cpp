#include "passes/dead_code.h"

#include "graph/dependencies.h"
#include "graph/rewriter.h"

namespace tw {

Graph dead_code(const Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  Rewriter rewriter(graph, dead_code);
  for (size_t index = 0; index < live.size(); ++index) {
    if (live[index]) rewriter.copy(graph.nodes()[index]);
  }
  return rewriter.finish();
}

}  // namespace tw
