#pragma once

#include "import/onnx/call.h"

namespace tw::onnx {

/// The decision trees in a TreeEnsembleClassifier's or TreeEnsembleRegressor's attributes.
///
/// They become tensor expressions: all samples go down all trees together, a level at a time, and
/// a leaf leads to itself.
class Forest {
 public:
  /// `prefix` starts the names of the leaves' attributes: `class` or `target`.
  Forest(Call& call, const std::string& prefix, int64_t targets);

  [[nodiscard]] int64_t tree_count() const { return std::ssize(roots_); }
  /// From [samples, features] to float32 [samples, targets].
  [[nodiscard]] Value sum_of_leaves(Value x) const;

 private:
  using NodeNumbers = std::map<std::pair<int64_t, int64_t>, int64_t>;

  [[nodiscard]] int64_t number_of(int64_t tree, int64_t node) const;
  void read_nodes();
  void read_leaves(const std::string& prefix);
  void measure_depth();

  Call& call_;
  int64_t targets_;
  NodeNumbers numbers_;
  Dims roots_;
  int64_t depth_ = 0;
  // By node.
  Dims features_;
  std::vector<double> thresholds_;
  Dims outcomes_;  ///< The results of the comparison that take the second child, as bits.
  Dims children_;  ///< Two a node.
  std::vector<double> weights_;  ///< One for each target.
};

}  // namespace tw::onnx
