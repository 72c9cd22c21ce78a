#pragma once

#include <vector>

#include "import/onnx/call.h"

// Control flow that stays in the graph, and passes its sequences as boxes: see boxed_sequence.h.

namespace tw::onnx {

[[nodiscard]] std::vector<Binding> branch_with_boxes(Call& call);
[[nodiscard]] std::vector<Binding> loop_with_boxes(Call& call);

/// SequenceMap. It is a loop only if one of its sequences is boxed.
[[nodiscard]] std::vector<Binding> map_sequences(Call& call);

}  // namespace tw::onnx
