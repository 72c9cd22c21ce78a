#pragma once

#include <vector>

#include "quantize/sites.h"

namespace tw::quantize {

/// Rows that a product met on the samples: for each group, rows of `terms` floats, one after
/// another. It may have no groups, or no rows.
using SeenRows = std::vector<std::vector<float>>;

/// How a row of activations is rounded to int8.
struct RowRounding {
  /// [groups, terms], or without elements. Activations are multiplied by these and weights divided,
  /// which moves outlying channels into the weights (SmoothQuant).
  Tensor multipliers;
  /// Each row has a zero point too, which doubles the levels of a one-sided one, as after a ReLU.
  bool has_zero_points = false;
};

/// The rounding with the least expected error, of those that are clearly better than the plainest.
/// `block` terms share a scale.
[[nodiscard]] RowRounding choose_row_rounding(const Weights& weights, const SeenRows& seen,
                                              int64_t block);

/// For rounding `count` rows of weights one after another, so that later ones make up for the
/// errors of earlier ones (GPTQ): element [k, j] is the share of row j's error to add to row k, for
/// j < k.
///
/// `rows` are the activations of a group, of which the terms from `first` on are used, after
/// `multipliers` if that is not null. Correlations that could be chance are left out.
[[nodiscard]] std::vector<float> error_feedback(std::span<const float> rows, int64_t terms,
                                                int64_t first, int64_t count,
                                                const float* multipliers);

}  // namespace tw::quantize
