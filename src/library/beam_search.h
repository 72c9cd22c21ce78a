#pragma once

#include "library/definition.h"

namespace tw::library {

/// CTC prefix beam search, which prunes as TensorFlow's does. The last class is the blank.
///
/// (F32 or F64 logits [batch, time, classes], I64 lengths [batch]) -> I64 labels [batch, paths,
/// time], padded with -1, and log probabilities [batch, paths]. The best path comes first.
/// ints: the beam's width, the number of paths, and whether a repeated label is written once.
void ctc_beam_search(const LibraryCall& call, Inputs inputs, Outputs outputs);
[[nodiscard]] Tasks ctc_beam_search_tasks(const LibraryCall& call, InputShapes shapes);

}  // namespace tw::library
