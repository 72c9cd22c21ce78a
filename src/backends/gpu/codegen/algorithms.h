#pragma once

#include "backends/gpu/codegen/function_writer.h"
#include "backends/gpu/codegen/gemm_tiles.h"
#include "backends/gpu/codegen/mma_tiles.h"

namespace tw::gpu {

// The ways to compute a kernel. lower_kernels.cpp chooses among them.

/// What a symbolic size is taken to be when work is divided among threads. A guess.
inline constexpr int64_t kTypicalSize = 256;

/// A kernel of one stage: a map, a reduction or a GEMV. A virtual block takes consecutive points.
/// Neighbouring threads take neighbouring points or neighbouring terms, whichever coalesces.
[[nodiscard]] LoweredFunction lower_points(const KernelContext& context,
                                           int64_t typical_size = kTypicalSize);

/// A kernel of several stages. Some of a block's threads take a row through them all, and keep
/// intermediate results in shared memory, or in the workspace if they do not fit.
[[nodiscard]] LoweredFunction lower_rows(const KernelContext& context);

/// Split-K across blocks, for a reduction with too few points to occupy the device. The first
/// function reduces parts of the terms into the workspace, and the second reduces those.
[[nodiscard]] std::vector<LoweredFunction> lower_split_reduction(const KernelContext& context);

/// A GEMM on tensor cores, whose slabs are copied asynchronously through a ring of stages. At sizes
/// where `splits` exceeds 1, the first function leaves sums over parts of K in the workspace, and
/// the second adds those up and does the epilogue. There is no second if `splits` is always 1.
[[nodiscard]] std::vector<LoweredFunction> lower_mma(const KernelContext& context,
                                                     const MmaGemm& gemm, const MmaLayout& layout,
                                                     Expr splits);

/// A virtual block computes one tile of C, and then its epilogue. Slabs of A and B pass through
/// shared memory, and while one pair is multiplied the next is prefetched into registers.
[[nodiscard]] LoweredFunction lower_gemm(const KernelContext& context, const BlockTile& tile);

/// The rows of an online softmax that read the same keys: each query of each head in a group.
[[nodiscard]] Expr softmax_rows(const Stage& stage);
/// How many virtual blocks of so many rows cover it.
[[nodiscard]] Expr count_softmax_blocks(const Stage& stage, int rows);

/// The most rows that a virtual block takes: as for decoding, and otherwise. Both are guesses.
inline constexpr int kFewSoftmaxRows = 16;
inline constexpr int kManySoftmaxRows = 64;
enum class SoftmaxKind : uint8_t {
  FewRows,
  ManyRows,
  Heavy,  ///< Many rows, with the registers and shared memory of an entry point of its own.
};

/// Streamed attention. A virtual block takes its rows through all the keys. Keys, weights and
/// values pass through shared memory, and no score is stored.
[[nodiscard]] LoweredFunction lower_softmax(const KernelContext& context, SoftmaxKind kind);

/// The same as a heavy function on tensor cores, which rounds queries, keys, weights and values to
/// the target's precision. Nothing if that is float32, or if the heads do not fit shared memory.
[[nodiscard]] std::optional<LoweredFunction> lower_mma_softmax(const KernelContext& context);

/// A kernel with a user's schedule. Loops bound to workers number the virtual blocks, those bound
/// to threads are divided within a block, and each thread runs the other loops in order. If no
/// loop is bound to threads, the serial loops outside the reduction are treated as if they were.
///
/// Throws a UserError that points at a step that a GPU cannot follow.
[[nodiscard]] LoweredFunction lower_directed(KernelContext context);

}  // namespace tw::gpu
