#pragma once

#include "custom/instantiate.h"
#include "import/onnx/call.h"

namespace tw::onnx {

/// Converts a node by a user's definition of its operator.
[[nodiscard]] std::vector<Binding> convert_custom(const custom::Definition& definition,
                                                  const Attributes& attributes,
                                                  const std::vector<Binding>& inputs,
                                                  Builder& builder);

}  // namespace tw::onnx
