#pragma once

#include "library/definition.h"

namespace tw::library {

/// Reads features out of serialised `tf.train.Example` records.
///
/// strings: the features' keys. ints: for each, its DType (F32, I64 or String) and how many values
/// each record has, or -1 for any number.
///
/// (a vector of records, then a default for each feature of fixed length) -> for each feature in
/// order, either [records, length], or a sparse tensor as indices, values and dense shape.
/// A feature whose default is empty must not be missing.
[[nodiscard]] Definition example_parser();

}  // namespace tw::library
