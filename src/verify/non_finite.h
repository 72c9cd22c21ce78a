#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tw {

/// The first tensor of a request to hold a NaN, or the first to hold an infinity.
struct NonFinite {
  bool is_nan = false;
  std::string node;
  std::string op;
  bool is_input = false;
  int64_t count = 0;
  int64_t size = 0;
  Dims first;  ///< The subscripts of the first such element.
};

/// How many elements are NaN or infinite.
[[nodiscard]] int64_t count_non_finite(const Tensor& tensor);

/// Watches the reference interpreter run a graph, inside its loops and branches too.
///
/// Skips: what is there on purpose, which is an infinity among the constants, and whatever an
/// operator holds only inside, such as the padding of a max-pooling.
class NonFiniteFinder {
 public:
  explicit NonFiniteFinder(const Graph& graph) : main_(graph) {}

  void observe(const Graph& graph, const Node& node, std::span<const Tensor> results);

  /// At most one of each kind, in order of appearance.
  [[nodiscard]] const std::vector<NonFinite>& found() const { return found_; }

 private:
  void look_for(bool nan, const Node& node, const Tensor& tensor);

  const Graph& main_;
  std::map<const Graph*, std::vector<bool>> leaves_operator_;  ///< For each value.
  std::vector<NonFinite> found_;
};

}  // namespace tw
