#pragma once

#include <vector>

#include "base/function_ref.h"
#include "import/onnx/call.h"

// No graph node holds a sequence, so control flow that passes one on is decided while importing: an
// If becomes the arm that it takes, and a Loop is unrolled. A Loop that only collects tensors of
// one shape, to be concatenated, stays a loop and stacks them.

namespace tw::onnx {

/// Whether `node` is an Identity, an If or a Loop with a sequence among its results.
[[nodiscard]] bool passes_sequence(const NodeProto& node, const std::vector<Binding>& inputs);

/// Requires `passes_sequence`. Throws NeedsSpecialization if a request decides a condition or a
/// trip count.
[[nodiscard]] std::vector<Binding> convert_sequence_flow(const NodeProto& node, Call& call);

/// Converts a Loop node as if it had this `body` and carried `initial`. `inspect` sees the scan
/// outputs of an iteration, and may throw before the loop is added.
[[nodiscard]] Values add_loop(Call& call, const GraphProto& body, const Values& initial,
                              FunctionRef<void(const Values& slices)> inspect);

}  // namespace tw::onnx
