#pragma once

#include <optional>
#include <vector>

#include "verify/compare.h"
#include "verify/reference.h"

namespace tw {

/// The nodes between two cuts as a model of their own, with a request and its right answers.
///
/// Its outputs are the values that cross the second cut anyway. So the compiler is as free to fuse
/// and rewrite as in the whole model, which it would not be if every value were made an output.
class Excerpt {
 public:
  /// What crosses `begin` is fed with the reference's values, if it depends on the model's inputs.
  /// Constants stay constants.
  Excerpt(Reference& reference, int begin, int end, const Tolerance& tolerance);

  [[nodiscard]] const Graph& graph() const { return graph_; }

  struct Wrong {
    ValueId value = 0;  ///< Of the whole graph.
    Comparison comparison;
  };
  /// Runs the request on what was made of `graph()`, and gives the earliest wrong value.
  [[nodiscard]] std::optional<Wrong> check(Executable& executable) const;

 private:
  struct Answer {
    ValueId value = 0;
    Tensor tensor;
    Tolerance tolerance;
  };

  Graph graph_;
  std::vector<Tensor> arguments_;
  std::vector<Answer> answers_;
};

}  // namespace tw
