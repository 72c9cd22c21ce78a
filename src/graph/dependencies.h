#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace tw {

// Who needs whom. Nodes are named by their positions in Graph::nodes().
//
// A node needs the producers of its inputs and the definers of the symbols that it uses. It may
// also rely on any Require before it, so nothing moves up past one.

/// The bodies of a Loop or Branch.
[[nodiscard]] std::vector<const Graph*> subgraphs_of(const Node& node);

/// The distinct symbols in a node's expressions, output types and subgraphs that must have their
/// values before it runs.
[[nodiscard]] std::vector<Expr> symbols_used(const Graph& graph, const Node& node);

/// Whether each node is needed: an Input, a Require or a Loop or Branch around one, or something
/// that they or the outputs need.
[[nodiscard]] std::vector<bool> live_nodes(const Graph& graph);

/// The readers of every value.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  /// The distinct nodes that read `value`, in order.
  [[nodiscard]] std::span<const int> consumers(ValueId value) const { return consumers_[value]; }
  [[nodiscard]] bool is_output(ValueId value) const { return is_output_[value]; }
  /// The number of consumers, with the graph's outputs counting as one.
  [[nodiscard]] int count(ValueId value) const;
  /// The node that reads `value`, if no other does and it is not an output.
  [[nodiscard]] std::optional<int> sole_consumer(ValueId value) const;

 private:
  std::vector<std::vector<int>> consumers_;
  std::vector<bool> is_output_;
};

}  // namespace tw
