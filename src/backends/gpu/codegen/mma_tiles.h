#pragma once

#include <optional>

#include "backends/gpu/codegen/mma_instructions.h"
#include "backends/gpu/gpu_code.h"
#include "kernel/contraction.h"

namespace tw::gpu {

// The decisions behind a GEMM on tensor cores. lower_mma.cpp prints what is decided here.

/// The dynamic shared memory that a block may use, if a compute unit is to hold two.
[[nodiscard]] int64_t half_of_shared(const GpuTarget& target);

/// A contraction whose operands lie as passes/narrow/tensor_cores.h leaves them.
struct MmaGemm : Contraction {
  const MmaInstruction* instruction = nullptr;
  Expr inside;             ///< Elsewhere A is a convolution's padding.
  bool b_along_n = false;  ///< B's vectors lie along N, and `ldmatrix` transposes them.

  [[nodiscard]] int term_bytes() const { return byte_size(instruction->a); }
};

/// Nothing unless the target's tensor cores can compute the kernel, whose half floats must not have
/// been widened. That the buffers of A and B are aligned is for the caller to check.
[[nodiscard]] std::optional<MmaGemm> match_mma(const Kernel& kernel, const GpuTarget& target);

/// What a block computes, and how far ahead it copies. No field affects the order of any sum.
struct MmaTile {
  int rows = 0;
  int columns = 0;
  int warps = 0;
  int slab_bytes = 0;  ///< Of each row of A and each column of B, in one iteration over K.
  int stages = 0;      ///< The pairs of slabs in shared memory: one is read while the rest arrive.
  bool is_heavy = false;  ///< It has an entry point of its own.
};

/// The default for a GEMM that fills the device, and the one for the megakernel.
[[nodiscard]] MmaTile large_mma_tile(const MmaGemm& gemm, const GpuTarget& target);
[[nodiscard]] MmaTile small_mma_tile(const MmaGemm& gemm, const GpuTarget& target);

/// Whether there are enough of these heavy tiles to be worth leaving the megakernel.
[[nodiscard]] Expr repays_launch(const MmaGemm& gemm, const MmaTile& tile, const GpuTarget& target);

/// Split-K gives out K in multiples of this, which every `slab_bytes` divides.
inline constexpr int kDeepestSlabBytes = 128;

/// Split-K: how many blocks share the terms of each tile, so that a few tiles occupy the device.
[[nodiscard]] Expr count_splits(const MmaGemm& gemm, const MmaTile& tile, const GpuTarget& target);

/// The part of A or B that one stage holds, as lines of 16-byte vectors.
///
/// `ldmatrix` reads the same vector of eight consecutive lines at once. So that those lie in
/// different banks, a vector's place in its line is swizzled: XORed with `line / period() % 8`, or
/// with fewer bits where a line has fewer vectors.
struct MmaSlab {
  std::string name;
  Expr read;
  Contraction::Role role = Contraction::kM;  ///< What it spans.
  int span = 0;
  bool along_k = true;  ///< A line is a row of A or a column of B. Otherwise it is a term.
  int lines = 0;
  int vectors = 0;  ///< In a line.
  int start = 0;    ///< In its stage, in bytes.

  [[nodiscard]] int period() const { return vectors < 8 ? 8 / vectors : 1; }
};

struct MmaLayout {
  MmaTile tile;
  int warp_rows = 0;  ///< Of the part of the tile whose sums one warp holds.
  int warp_columns = 0;
  int depth = 0;  ///< Of a slab, in terms.
  std::array<MmaSlab, 2> slabs;
  int stage_bytes = 0;
  /// The finished sums take the place of the slabs, in rows this long. The epilogue reads them from
  /// there, so that a warp's stores are consecutive.
  int sums_stride = 0;
  int store_lanes = 1;  ///< Adjacent columns that go through the epilogue together.
  int64_t shared_bytes = 0;
};

/// Nothing if the tile does not suit its warps, their registers or the shared memory. The default
/// tiles always do.
[[nodiscard]] std::optional<MmaLayout> lay_out_mma(const Stage& stage, const MmaGemm& gemm,
                                                   const MmaTile& tile, const GpuTarget& target);

}  // namespace tw::gpu
