#pragma once

#include <map>
#include <span>
#include <vector>

#include "graph/interpreter.h"

namespace tw {

/// The reference interpreter's values at any cut of one request. The cut `n` lies after the first
/// `n` nodes, and the values that cross it are all that the later nodes and the outputs need.
///
/// It keeps every cut that it was asked for, and resumes from the nearest one before.
class Reference {
 public:
  /// Both must outlive it.
  Reference(const Graph& graph, std::span<const Tensor> arguments);

  using Values = std::map<ValueId, Tensor>;
  /// `observer` sees the nodes that have to be run for it.
  const Values& at(int cut, const NodeObserver* observer = nullptr);

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] int last_cut() const { return static_cast<int>(graph_.nodes().size()); }
  /// What an Input node is fed.
  [[nodiscard]] const Tensor& argument(const Node& input) const;

 private:
  struct State {
    Values values;
    Sizes sizes;
  };

  const Graph& graph_;
  std::span<const Tensor> arguments_;
  std::vector<int> last_readers_;  ///< For each value. The outputs are read past the last node.
  std::map<int, State> states_;
};

}  // namespace tw
