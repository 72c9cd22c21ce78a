#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tw {

/// What a graph assumes of its inputs' open sizes, as far as they alone decide it. So a request can
/// be matched with a graph before that is compiled or run.
class SizeRules {
 public:
  SizeRules() = default;
  /// `order` has, for each fed input of the graph, its position in a request.
  SizeRules(const Graph& graph, std::span<const size_t> order);

  /// Whether they hold a size that several inputs share to one value. So the inputs are most likely
  /// meant to differ in it.
  [[nodiscard]] bool fix_a_tied_size() const;

  // These require tensors of the graph's ranks.

  [[nodiscard]] bool admit(std::span<const Tensor> request) const {
    return broken_tie(request) == nullptr && broken_condition(request) == nullptr;
  }
  /// Why not, in the model's own names.
  [[nodiscard]] std::string objection(std::span<const Tensor> request) const;

 private:
  struct Axis {
    size_t input = 0;
    size_t axis = 0;

    bool operator==(const Axis&) const = default;
    [[nodiscard]] int64_t in(std::span<const Tensor> request) const {
      return request[input].dims()[axis];
    }
  };
  /// Two axes that have the same symbol.
  using Tie = std::pair<Axis, Axis>;
  struct Condition {
    Expr holds;
    std::string cause;
  };

  [[nodiscard]] const Tie* broken_tie(std::span<const Tensor> request) const;
  [[nodiscard]] const Condition* broken_condition(std::span<const Tensor> request) const;

  std::vector<std::string> names_;  ///< By position in a request.
  std::vector<Tie> ties_;
  std::vector<std::pair<Expr, Axis>> symbols_;  ///< Those that the conditions use.
  std::vector<Condition> conditions_;
};

}  // namespace tw
