#pragma once

#include <span>
#include <vector>

#include "base/tensor.h"

namespace tw::quantize {

/// The outputs of several requests: a list for each.
using Answers = std::vector<std::vector<Tensor>>;

struct OutputError {
  /// Of floats, `|got - wanted| / |wanted|` in the 2-norm, over all the requests. Of other types,
  /// the share of the elements that differ. It is infinite if a shape differs, or if the two do not
  /// have the same NaNs and infinities.
  double value = 0;
  /// That with one standard error added, for the luck of the draw of the rows.
  double cautious = 0;
};

/// One for each of the outputs in `wanted`, which may have more requests than `got`.
[[nodiscard]] std::vector<OutputError> output_errors(const Answers& got, const Answers& wanted);

/// The largest of each kind.
[[nodiscard]] OutputError worst_of(std::span<const OutputError> errors);

}  // namespace tw::quantize
