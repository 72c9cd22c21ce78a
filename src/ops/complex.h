#pragma once

#include "ops/arguments.h"

namespace tw::ops {

// Kernels only move complex elements, so arithmetic works on their parts.

[[nodiscard]] constexpr bool is_complex(DType t) { return t == DType::C64 || t == DType::C128; }

/// A complex tensor as floats with a last axis of (real, imaginary), and back.
[[nodiscard]] Value to_pairs(Value z);
[[nodiscard]] Value from_pairs(Value pairs);

struct ComplexParts {
  Value real;
  Value imaginary;
};

[[nodiscard]] ComplexParts parts_of(Value z);
/// The parts broadcast.
[[nodiscard]] Value from_parts(const ComplexParts& parts);

/// Negates the imaginary parts of pairs.
[[nodiscard]] Value conjugate_pairs(Value pairs);

/// The discrete Fourier transform of pairs along one of the axes before their last.
/// The inverse divides by the length.
[[nodiscard]] Value fourier(Value pairs, int64_t axis, bool inverse);

/// Extends the first `length / 2 + 1` terms of a real signal's spectrum, along `axis`, to all.
[[nodiscard]] Value full_spectrum(Value pairs, int64_t axis, Expr length);

}  // namespace tw::ops
