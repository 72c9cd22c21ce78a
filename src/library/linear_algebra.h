#pragma once

#include "library/library.h"

namespace tw::library {

// Each works on F64 square matrices in the last two axes.

/// (a, b) -> x with a x = b. Throws UserError if a is singular.
void solve(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (a) -> the sign of the determinant, and the logarithm of its magnitude.
void log_determinant(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (a) -> the lower triangular l with l l' = a, read from the lower triangle of a.
/// It holds NaN if a is not positive definite.
void cholesky(const LibraryCall& call, Inputs inputs, Outputs outputs);

}  // namespace tw::library
