#pragma once

#include <optional>

#include "quantize/calibration.h"
#include "quantize/form.h"

namespace tw::quantize {

/// Weights in a narrow form.
struct Encoding {
  Form form = Form::Float32;
  /// int8 or float16, [groups, terms, columns]. `Int8Blocks` pads the terms with zeros.
  Tensor elements;
  Tensor scales;     ///< Of int8: [groups, blocks, columns]. Only `Int8Blocks` has several blocks.
  RowRounding rows;  ///< Of a form that rounds activations.
};

/// Nothing if the type cannot hold the values. Requires a narrow form.
[[nodiscard]] std::optional<Encoding> encode(const Weights& weights, Form form,
                                             const SeenRows& seen);

/// The float32 values that `encoding` stands for, in the shape of those of `weights`.
[[nodiscard]] Tensor decode(const Encoding& encoding, const Weights& weights);

}  // namespace tw::quantize
