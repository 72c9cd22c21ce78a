#pragma once

#include "library/library.h"

namespace tw::library {

/// (one to three F64 tensors of one shape) -> a function of their elements, which is NaN outside
/// its domain. strings: its name.
///
///     digamma(x)  polygamma(n, x)  hurwitz_zeta(s, q)
///     lower_gamma(a, x)  upper_gamma(a, x)  incomplete_beta(a, b, x)    all three regularised
///     normal_quantile(p)  inverse_erf(x)
///     scaled_bessel_i0(x)  scaled_bessel_i1(x)                          times exp(-|x|)
void special_function(const LibraryCall& call, Inputs inputs, Outputs outputs);

}  // namespace tw::library
