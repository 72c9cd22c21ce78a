#pragma once

#include <vector>

#include "import/onnx/model.h"
#include "import/request.h"

namespace tw::onnx {

[[nodiscard]] DeclaredTensor as_declared(const ValueInfo& info);

/// The inputs of the main graph that have no default, whether or not a node reads them.
[[nodiscard]] std::vector<const ValueInfo*> required_inputs(const ModelProto& model);

/// Describes the part of `model` between these values of its main graph.
[[nodiscard]] OnnxInterface describe_interface(const ModelProto& model,
                                               const std::vector<const ValueInfo*>& inputs,
                                               const std::vector<const ValueInfo*>& outputs);

}  // namespace tw::onnx
