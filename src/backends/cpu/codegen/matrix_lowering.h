#pragma once

#include "backends/cpu/codegen/loop_builder.h"
#include "base/target.h"

namespace tw {

/// Gives a GEMM that has a `matrix` instruction the scratch buffers that `lower_on_matrix_unit`
/// needs.
void add_matrix_buffers(Kernel& kernel, const Target& target);

/// Lowers such a GEMM on the box `start`.
///
/// A block of rows of A is first copied to scratch memory, as words, whatever its windows and
/// tails. The matrix unit multiplies it by B a micro-kernel at a time, and the results go through
/// the stack to the epilogue. Float32 factors are split into bfloat16 parts as they are copied.
/// That is right only for moderate numbers, so each run of rows that holds others goes to `by_fma`,
/// and so does a whole GEMM of few rows.
void lower_on_matrix_unit(const Kernel& kernel, const LoopPoint& start, LoopNest& nest,
                          Block& block, LoopBuilder::Body by_fma);

}  // namespace tw
