#include "backends/gpu/codegen/mma_tiles.h"

#include <algorithm>

#include "backends/gpu/codegen/function_writer.h"
#include "backends/gpu/codegen/gemm_tiles.h"
#include "passes/narrow/tensor_cores.h"

namespace tw::gpu {
namespace {

constexpr int kFewestStages = 3;
/// What the driver and the entry point may keep of a block's shared memory.
constexpr int64_t kReservedBytes = 4 << 10;

int64_t ring_bytes(const MmaTile& tile) {
  return int64_t{tile.stages} * (tile.rows + tile.columns) * tile.slab_bytes;
}

/// With fewer stages, and then with shallower slabs, until two blocks fit on a compute unit.
MmaTile shrunk_to_fit(MmaTile tile, const GpuTarget& target) {
  for (MmaTile shrunk = tile; shrunk.slab_bytes >= 2 * kMmaBytes; shrunk.slab_bytes /= 2) {
    for (shrunk.stages = tile.stages; shrunk.stages >= kFewestStages; --shrunk.stages) {
      if (ring_bytes(shrunk) <= half_of_shared(target)) return shrunk;
    }
  }
  return tile;
}

int64_t known_size(const MmaGemm& gemm, Contraction::Role role) {
  return gemm.size(role).as_int().value_or(INT64_MAX);
}

}  // namespace

int64_t half_of_shared(const GpuTarget& target) {
  return target.most_shared_bytes / 2 - kReservedBytes;
}

std::optional<MmaGemm> match_mma(const Kernel& kernel, const GpuTarget& target) {
  if (!target.has_tensor_cores || kernel.stages.size() != 1 || kernel.directives != nullptr)
    return std::nullopt;
  Stage stage = kernel.stages[0];
  Expr inside = boolean(true);
  if (stage.kind == StageKind::Reduce && stage.reducer == Reducer::Sum) {
    const std::optional<PaddedTerm> padded = as_padded_term(stage.term);
    if (!padded) return std::nullopt;
    stage.kind = StageKind::Contract;
    stage.term = padded->product;
    inside = padded->inside;
  }
  if (!Contraction::describes(stage)) return std::nullopt;
  MmaGemm gemm{Contraction(stage), nullptr, inside};
  const auto is_stored = [](const Factor& factor) {
    return factor.is_bare() && !factor.is_field();
  };
  const auto* const found = std::ranges::find_if(kMmaInstructions, [&](const MmaInstruction& row) {
    return row.a == gemm.a.load.dtype() && row.b == gemm.b.load.dtype() &&
           row.sum == gemm.accumulator;
  });
  if (found == kMmaInstructions.end() || gemm.scale.defined() || !is_stored(gemm.a) ||
      !is_stored(gemm.b) || (found->a == DType::F32 && target.precision == ProductPrecision::F32))
    return std::nullopt;
  gemm.instruction = found;

  const int k = gemm.last_axis(Contraction::kK);
  const int n = gemm.last_axis(Contraction::kN);
  if (k < 0 || n < 0 || n != stage.output_axes - 1 || inside.uses_var(k)) return std::nullopt;
  for (int axis = 0; axis <= n; ++axis) {
    if (gemm.role_of(axis) == Contraction::kN && inside.uses_var(axis)) return std::nullopt;
  }
  const auto in_vectors = [&](const Factor& factor, int axis) {
    return lies_in_vectors(factor.load.arg(0), axis, stage.extents[axis],
                           kCopiedBytes / gemm.term_bytes());
  };
  gemm.b_along_n = !in_vectors(gemm.b, k);
  if (!in_vectors(gemm.a, k) ||
      (gemm.b_along_n && !(gemm.term_bytes() == 2 && in_vectors(gemm.b, n))))
    return std::nullopt;
  return gemm;
}

// The shapes are guesses. A warp with 64 by 64 sums has four `mma` for each `ldmatrix`.
MmaTile large_mma_tile(const MmaGemm& gemm, const GpuTarget& target) {
  const int columns = known_size(gemm, Contraction::kN) <= 64 ? 64 : 128;
  const MmaTile tile{128, columns, 4, 2 * kMmaBytes, 4, true};
  return shrunk_to_fit(tile, target);
}

MmaTile small_mma_tile(const MmaGemm& gemm, const GpuTarget& target) {
  const int columns = known_size(gemm, Contraction::kN) <= 32 ? 32 : 64;
  const int rows = columns == 64 && known_size(gemm, Contraction::kM) <= 32 ? 32 : 64;
  return shrunk_to_fit(
      {rows, columns, target.block_threads / target.warp_size, kDeepestSlabBytes, 4}, target);
}

Expr repays_launch(const MmaGemm& gemm, const MmaTile& tile, const GpuTarget& target) {
  // A guess: from this depth on, large tiles on half of the device beat small ones on all of it.
  constexpr int64_t kDeepBytes = 1024;
  const bool is_deep = known_size(gemm, Contraction::kK) >= kDeepBytes / gemm.term_bytes();
  return ge(count_tiles(gemm, tile.rows, tile.columns) * (is_deep ? 2 : 1), target.compute_units);
}

Expr count_splits(const MmaGemm& gemm, const MmaTile& tile, const GpuTarget& target) {
  // Guesses. A shorter sum is over before a second task could start.
  constexpr int kFewestBytesToSplit = 2048;
  constexpr int kFewestBytesInSplit = 512;
  constexpr int kMostSplits = 16;
  const Expr tiles = count_tiles(gemm, tile.rows, tile.columns);
  const Expr bytes = gemm.size(Contraction::kK) * gemm.term_bytes();
  if (2 * size_at(tiles, 1) > target.compute_units ||
      bytes.as_int().value_or(INT64_MAX) < kFewestBytesToSplit)
    return 1;
  const Expr most =
      select(lt(bytes, kFewestBytesToSplit), 1, min(bytes / kFewestBytesInSplit, kMostSplits));
  return max(min(Expr(target.compute_units) / max(tiles, 1), most), 1);
}

std::optional<MmaLayout> lay_out_mma(const Stage& stage, const MmaGemm& gemm, const MmaTile& tile,
                                     const GpuTarget& target) {
  // A thread has 255 registers, and in the megakernel 128.
  const int most_sums = tile.is_heavy ? 128 : 32;
  // A warp stores pairs of sums in four rows at once, which then start 8 banks apart.
  constexpr int kSumsPadding = 8;
  MmaLayout layout{
      .tile = tile,
      .warp_rows = tile.rows,
      .warp_columns = tile.columns,
      .depth = tile.slab_bytes / gemm.term_bytes(),
      .stage_bytes = (tile.rows + tile.columns) * tile.slab_bytes,
      .sums_stride = tile.columns + kSumsPadding,
      .store_lanes = stage.extents[stage.output_axes - 1] % kVector == 0 ? kVector : 1};
  for (int warps = 1; warps < tile.warps; warps *= 2)
    (layout.warp_rows > layout.warp_columns ? layout.warp_rows : layout.warp_columns) /= 2;
  layout.shared_bytes = std::max(ring_bytes(tile), int64_t{4} * tile.rows * layout.sums_stride);
  if (std::min(layout.warp_rows, layout.warp_columns) < kMmaRows ||
      layout.warp_rows * layout.warp_columns > most_sums * target.warp_size ||
      tile.columns > tile.warps * target.warp_size ||
      layout.shared_bytes >
          (tile.is_heavy ? target.most_shared_bytes - kReservedBytes : half_of_shared(target)))
    return std::nullopt;

  const int vectors = tile.slab_bytes / kCopiedBytes;
  MmaSlab& right = layout.slabs[1];
  layout.slabs[0] = {"left", gemm.a.load, Contraction::kM, tile.rows, true, tile.rows, vectors};
  right = {"right", gemm.b.load, Contraction::kN, tile.columns, true, tile.columns, vectors};
  right.start = tile.rows * tile.slab_bytes;
  if (gemm.b_along_n) {
    right.along_k = false;
    right.lines = layout.depth;
    right.vectors = tile.columns * gemm.term_bytes() / kCopiedBytes;
  }
  return layout;
}

}  // namespace tw::gpu
