#pragma once

#include <string_view>

#include "import/tensorflow/graph_def.h"

namespace tw::tf {

// Inside a function, a tensor is named after one of its operator's outputs, each of which may be a
// list. Files do not say in which order those come, so each converter lists its OutputNames.

/// The port of element `position` of the output called `output`.
[[nodiscard]] int port_of_output(const GraphDef& graph, const NodeDef& node,
                                 std::string_view output, int position);

[[nodiscard]] bool has_output_names(std::string_view op);

}  // namespace tw::tf
