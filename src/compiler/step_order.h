#pragma once

#include <vector>

#include "graph/graph.h"

namespace tw {

// Nodes are named by their positions in Graph::nodes(). Every list is in that order.

/// Nodes that run with no divider between them, and then dividers of which none needs another.
struct Wave {
  std::vector<int> nodes;
  std::vector<int> dividers;
};

/// One segment, with the steps before and after it. Any of the three may be empty.
struct Round {
  std::vector<int> requirements;
  std::vector<Wave> segment;  ///< Compute nodes, which may fuse, divided by library calls.
  std::vector<int> after;     ///< Nodes that end a segment. None needs another.
};

/// Whether a node cannot be part of a segment, or be done ahead of one.
[[nodiscard]] bool ends_segment(const Node& node, bool plans_library_calls);

/// Orders a graph's nodes so that it has few segments. A node that ends one runs as soon as it can,
/// together with all the others at its depth; any other runs as late as it can, next to its
/// readers. So forty features that each learn three sizes from data, one after another, make four
/// rounds.
///
/// Ensures: nothing passes a loop or a branch. A Require runs once its symbols are known, and
///          before the later nodes that can rely on it: those that come from the same node of the
///          model, and those that use one of its symbols that data defines. If it has no such
///          symbol, that is all later nodes.
/// Skips:   inputs and constants.
[[nodiscard]] std::vector<Round> order_steps(const Graph& graph, bool plans_library_calls);

}  // namespace tw
