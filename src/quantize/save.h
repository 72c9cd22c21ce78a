#pragma once

#include "model/model.h"
#include "quantize/rewrite.h"
#include "saved/twm_file.h"

namespace tw::quantize {

/// The parts of a .twm file that holds `narrowed` in place of the variant's graph. The model's
/// other graphs get the same encodings of `weights`, and are compiled.
[[nodiscard]] std::vector<Blob> quantized_parts(const Variant& variant, const SavedGraph& narrowed,
                                                std::span<const Weights> weights,
                                                const Selection& selection,
                                                const Toolchain& toolchain,
                                                const ModelOptions& options);

}  // namespace tw::quantize
