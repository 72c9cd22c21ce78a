#pragma once

#include <vector>

#include "import/onnx/call.h"

// No graph node holds a sequence, so control flow that passes one on is decided while importing: an
// If becomes the arm that it takes, and a Loop is unrolled.

namespace tw::onnx {

/// Whether `node` is an Identity, an If or a Loop with a sequence among its results.
[[nodiscard]] bool passes_sequence(const NodeProto& node, const std::vector<Binding>& inputs);

/// Requires `passes_sequence`. Throws NeedsSpecialization if a request decides a condition or a
/// trip count.
[[nodiscard]] std::vector<Binding> convert_sequence_flow(const NodeProto& node, Call& call);

}  // namespace tw::onnx
