#pragma once

#include <vector>

#include "base/function_ref.h"
#include "import/onnx/call.h"

// No graph node holds a sequence. A Loop that only collects tensors of one shape, to be
// concatenated, stacks them. Other control flow that passes a sequence on is decided while
// importing, if it can be: an If becomes the arm that it takes, and a Loop is unrolled. Otherwise
// it passes boxes.

namespace tw::onnx {

/// Whether `node` is an Identity, an If or a Loop with a sequence among its results.
[[nodiscard]] bool passes_sequence(const NodeProto& node, const std::vector<Binding>& inputs);

/// Requires `passes_sequence`. Unless the scope may box, throws NeedsSpecialization if a request
/// decides a condition or a trip count.
[[nodiscard]] std::vector<Binding> convert_sequence_flow(const NodeProto& node, Call& call);

/// From the inputs of a Loop's body to its outputs. It may throw before the loop is added.
using BodyEvaluator = FunctionRef<Values(Builder& inner, const Values& arguments)>;

/// Converts a Loop node as if it had this `body` and carried `initial`.
[[nodiscard]] Values add_loop(Call& call, const GraphProto& body, const Values& initial,
                              BodyEvaluator evaluate);

/// The tensor that a Loop's body appends to its carried sequence `carried`, if it does nothing else
/// with that sequence. Otherwise empty.
[[nodiscard]] std::string_view appended_tensor(const GraphProto& body, size_t carried);

}  // namespace tw::onnx
