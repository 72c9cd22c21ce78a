#pragma once

#include "import/onnx/call.h"

namespace tw::onnx {

// From samples `[rows, features]` to `[rows, targets]`, by the decision trees in a node's
// attributes and its `aggregate_function`. Sums are in float64, where their order hardly shows, so
// equal votes tie.

/// For TreeEnsembleClassifier and TreeEnsembleRegressor: F32, with the base values added. `prefix`
/// starts the names of the leaves' attributes: `class` or `target`.
[[nodiscard]] Value listed_tree_scores(Call& call, Value samples, const std::string& prefix,
                                       int64_t targets);

/// For TreeEnsemble: F64.
[[nodiscard]] Value tree_ensemble_scores(Call& call, Value samples);

/// A list of floats, or the tensor that stands for it as `NAME_as_tensor`.
[[nodiscard]] std::vector<double> reals_or_tensor(Call& call, const std::string& name);

}  // namespace tw::onnx
