#pragma once

#include <vector>

#include "compiler/options.h"
#include "graph/graph.h"

namespace tw::quantize {

/// Graphs equal to `imported` in which products read their weights straight from constants.
///
/// The passes that merge and factor products know only float32 weights, so they must run before
/// those are narrowed. The first graph is restructured as far as the options allow, and each later
/// one less.
[[nodiscard]] std::vector<Graph> prepared_graphs(const Graph& imported,
                                                 const CompileOptions& options);

}  // namespace tw::quantize
