#pragma once

#include <string>
#include <vector>

#include "graph/fusion_rules.h"
#include "graph/graph.h"

namespace tw {

/// Model nodes, each reading the one before, that a `fuse` rule asks for in one kernel.
struct SequenceMatch {
  Origins nodes;
  std::string where;
};

struct LimitedGraph {
  Graph graph;
  std::vector<SequenceMatch> sequences;
  std::vector<std::string> complaints;  ///< One sentence for each rule that matches nothing.
};

/// Works out what the scopes of `rules` say of each model node, and gives its Origin those limits.
/// It runs before the other passes, which carry the origins along, and the limits with them.
[[nodiscard]] LimitedGraph attach_limits(const Graph& graph, const FusionRules& rules);

}  // namespace tw
