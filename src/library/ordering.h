#pragma once

#include "library/library.h"

namespace tw::library {

// Results are I64. NaN sorts above every number, and equal elements keep their order.

/// (x) -> where each distinct slice along the first axis first occurs, which of those each slice
/// is, and how often each occurs. No NaN equals another. ints: sorted.
void unique(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (mask) -> the subscripts of its true elements, as [count, rank].
void nonzero(const LibraryCall& call, Inputs inputs, Outputs outputs);

}  // namespace tw::library
