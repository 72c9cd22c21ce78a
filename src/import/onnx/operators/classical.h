#pragma once

#include "import/onnx/call.h"

/// What the converters of the domain ai.onnx.ml share.
namespace tw::onnx {

/// Input 0, with one row a sample.
[[nodiscard]] Value samples(Call& call);

/// Labels or categories, which are either integers or strings.
[[nodiscard]] Value listed_names(Call& call, std::string_view ints_name,
                                 std::string_view strings_name);

/// Scores `[samples, classes]` after the node's `post_transform`.
[[nodiscard]] Value transformed(Call& call, Value scores);

}  // namespace tw::onnx
