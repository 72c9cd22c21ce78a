#include "backends/gpu/codegen/gemm_tiles.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/gpu/codegen/function_writer.h"

namespace tw::gpu {
namespace {

/// In cycles of one compute unit. It only ranks tiles, and its rates are guesses for a Hopper GPU.
double estimated_cycles(const Contraction& gemm, const BlockTile& tile, const GpuTarget& target,
                        int64_t size) {
  constexpr double kCyclesToStart = 2000;
  constexpr double kFloatsFetchedInCycle = 12;
  constexpr double kMultipliedInCycle = 80;
  const auto extent = [&](Contraction::Role role) {
    return static_cast<double>(std::max<int64_t>(size_at(gemm.size(role), size), 1));
  };
  const double blocks = extent(Contraction::kBatch) *
                        std::ceil(extent(Contraction::kM) / tile.rows()) *
                        std::ceil(extent(Contraction::kN) / tile.columns());
  const double step = tile.rows() * tile.columns() / kMultipliedInCycle +
                      (tile.rows() + tile.columns()) / kFloatsFetchedInCycle;
  return std::ceil(blocks / target.compute_units) *
         (kCyclesToStart + extent(Contraction::kK) * step);
}

int vector_lanes(const Stage& stage, int axis) {
  return axis >= 0 && stage.extents[axis] % kVector == 0 ? kVector : 1;
}

}  // namespace

Expr count_tiles(const Contraction& gemm, int rows, int columns) {
  return gemm.size(Contraction::kBatch) * ceil_div(gemm.size(Contraction::kM), rows) *
         ceil_div(gemm.size(Contraction::kN), columns);
}

BlockTile large_tile(const Contraction& gemm, const GpuTarget& target) {
  const int side = 1 << (std::countr_zero<unsigned>(target.block_threads) / 2);
  // The sums and the prefetched floats are guesses at what the registers hold.
  BlockTile tile{.down = target.block_threads / side,
                 .across = side,
                 .thread_rows = 8,
                 .thread_columns = 8,
                 .most_fetched = 16};
  if (2 * gemm.size(Contraction::kN).as_int().value_or(INT32_MAX) <= tile.columns()) {
    tile.across /= 2;
    tile.thread_rows /= 2;
    tile.down *= 2;
  }
  return tile;
}

BlockTile quickest_tile(const Contraction& gemm, const GpuTarget& target,
                        std::span<const int64_t> sizes) {
  constexpr int kMostSplits = 16;      // A guess.
  constexpr int kMostAspectRatio = 4;  // A guess.
  const int threads = target.block_threads;
  const BlockTile least{.down = 2, .across = 2};
  const bool can_split_k =
      int64_t{4} * threads * least.thread_rows * least.thread_columns * 5 / 4 <=
      target.shared_bytes;
  BlockTile best;
  double best_cost = INFINITY;
  for (BlockTile tile = least; tile.down <= threads; tile.down *= 2) {
    for (tile.across = least.across; tile.down * tile.across <= threads; tile.across *= 2) {
      tile.splits = threads / (tile.down * tile.across);
      if (tile.splits > (can_split_k ? kMostSplits : 1) ||
          std::max(tile.down, tile.across) > kMostAspectRatio * std::min(tile.down, tile.across))
        continue;
      double cost = 0;
      for (const int64_t size : sizes) cost += std::log(estimated_cycles(gemm, tile, target, size));
      if (cost >= best_cost) continue;
      best = tile;
      best_cost = cost;
    }
  }
  return best;
}

GemmLayout lay_out_gemm(const Stage& stage, const BlockTile& tile, const GpuTarget& target) {
  constexpr int kDeepestSlab = 128;  // A guess.
  const Contraction gemm(stage);
  const auto slab = [&](const char* name, const Factor& factor, Contraction::Role role, int span) {
    const Expr read = factor.load;
    const bool along_k = !is_consecutive(read, stage, gemm.last_axis(role));
    const int fastest = gemm.last_axis(along_k ? Contraction::kK : role);
    const int lanes = is_consecutive(read, stage, fastest) ? vector_lanes(stage, fastest) : 1;
    return Slab{name, factor.value, role, span, along_k, lanes};
  };
  GemmLayout layout{.tile = tile,
                    .step = 4,
                    .slabs = {slab("left", gemm.a, Contraction::kM, tile.rows()),
                              slab("right", gemm.b, Contraction::kN, tile.columns())},
                    .depth = kDeepestSlab,
                    .store_lanes = vector_lanes(stage, gemm.last_axis(Contraction::kN))};

  // A deeper slab saves barriers, and costs registers while it is prefetched. The last slab is
  // multiplied whole, so it should be mostly filled.
  const int64_t terms = gemm.size(Contraction::kK).as_int().value_or(1 << 20);
  for (;; layout.depth /= 2) {
    const int floats = layout.depth;
    layout.shared_bytes =
        int64_t{4} * (layout.slabs[0].words(layout.depth) + layout.slabs[1].words(layout.depth));
    const bool is_too_deep =
        layout.shared_bytes > target.shared_bytes ||
        floats * (tile.rows() + tile.columns()) > tile.most_fetched * target.block_threads ||
        (floats - terms % floats) % floats > terms / 4;
    if (!is_too_deep || layout.depth <= layout.step * tile.splits) break;
  }
  const int64_t split_bytes = int64_t{4} * tile.splits * tile.rows() * tile.columns();
  if (tile.splits > 1) layout.shared_bytes = std::max(layout.shared_bytes, split_bytes);
  return layout;
}

}  // namespace tw::gpu
