#pragma once

#include "library/definition.h"

namespace tw::library {

/// Reads the feature lists of serialised `tf.train.SequenceExample` records. Their context lies
/// where an Example's features do, and `parse_examples` reads it.
///
/// strings: the lists' keys. ints: for each, its DType (F32, I64 or String), how many values each
/// step has or -1 for any number, and whether every record must have it.
///
/// (a vector of records) -> for each list in order: the I64 row splits of the records among the
/// steps, the I64 length of each step, and the values.
void parse_feature_lists(const LibraryCall& call, Inputs inputs, Outputs outputs);
[[nodiscard]] Tasks feature_list_tasks(const LibraryCall& call, InputShapes shapes);

}  // namespace tw::library
