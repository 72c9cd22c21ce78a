#pragma once

#include "custom/instantiate.h"
#include "import/tensorflow/graph_def.h"

namespace tw::tf {

/// Converts a node by a user's definition of its operator.
[[nodiscard]] std::vector<Value> convert_custom(const custom::Definition& definition,
                                                const NodeDef& node, std::span<const Value> inputs,
                                                Builder& builder);

}  // namespace tw::tf
