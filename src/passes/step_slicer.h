#pragma once

#include <map>

#include "graph/graph.h"

namespace tw {

/// Lets a step of one unrolled loop depend on a step of an earlier one, and not on all of them.
///
/// Between two recurrent layers lie a stack of the first one's steps, and a few nodes that treat
/// each step alone, such as a projection. Copied step by step, they leave the layers free to
/// overlap.
class StepSlicer {
 public:
  explicit StepSlicer(Graph& graph) : graph_(graph) {}

  /// `value` holds a loop's steps along its first axis.
  void add_stack(ValueId value) { stepwise_[value] = {}; }
  /// Notes whether the node that makes `value` keeps apart the steps that it reads.
  void follow(ValueId value);

  /// As Graph::element. It may add nodes that compute just the step that `indices` lie in.
  [[nodiscard]] Expr element(ValueId value, std::span<const Expr> indices);

 private:
  struct Stepwise {
    int axis = 0;
    int nodes = 1;  ///< How many must be copied to compute one step.
  };

  ValueId slice(ValueId value, int64_t step);

  Graph& graph_;
  std::map<ValueId, Stepwise> stepwise_;
  std::map<std::pair<ValueId, int64_t>, ValueId> slices_;
};

}  // namespace tw
