#pragma once

#include "library/library.h"

namespace tw::library {

/// (x) -> the discrete Fourier transform of each row of x: F32 or F64 [..., n, 2], whose last axis
/// is (real, imaginary). The inverse divides by n. ints: inverse.
void fourier(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (x) -> the same bytes: C128 [...] as F64 [..., 2], or the other way.
void complex_parts(const LibraryCall& call, Inputs inputs, Outputs outputs);

}  // namespace tw::library
