#include "backends/gpu/codegen/product_tiles.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/source/scalar_writer.h"
#include "expr/index.h"

namespace tw::gpu {
namespace {

/// In cycles of one compute unit. The rates are a Hopper's, and only rank the tiles.
double estimated_cycles(const Contraction& product, const BlockTile& tile, const GpuTarget& target,
                        int64_t size) {
  constexpr double kCyclesToStart = 2000;
  constexpr double kFloatsFetchedInCycle = 12;
  const double multiplied_in_cycle = target.uses_tensor_cores() ? 320 : 80;
  const auto extent = [&](Contraction::Role part) {
    return static_cast<double>(std::max<int64_t>(size_at(product.size(part), size), 1));
  };
  const double blocks = extent(Contraction::kBatch) *
                        std::ceil(extent(Contraction::kM) / tile.rows()) *
                        std::ceil(extent(Contraction::kN) / tile.columns());
  const double step = tile.rows() * tile.columns() / multiplied_in_cycle +
                      (tile.rows() + tile.columns()) / kFloatsFetchedInCycle;
  return std::ceil(blocks / target.compute_units) *
         (kCyclesToStart + extent(Contraction::kK) * step);
}

}  // namespace

BlockTile large_tile(const Contraction& product, const GpuTarget& target) {
  const int side = 1 << (std::countr_zero<unsigned>(target.block_threads) / 2);
  BlockTile tile{.down = target.block_threads / side,
                 .across = side,
                 .thread_rows = 8,
                 .thread_columns = 8,
                 .most_fetched = target.uses_tensor_cores() ? 32 : 16};
  if (2 * product.size(Contraction::kN).as_int().value_or(INT32_MAX) <= tile.columns()) {
    tile.across /= 2;
    tile.thread_rows /= 2;
    tile.down *= 2;
  }
  return tile;
}

BlockTile quickest_tile(const Contraction& product, const GpuTarget& target,
                        std::span<const int64_t> sizes) {
  constexpr int kMostTeams = 16;
  const int threads = target.block_threads;
  // Tensor cores want a warp of 8 by 4 threads, with 8 columns each.
  const BlockTile least = target.uses_tensor_cores()
                              ? BlockTile{.down = 8, .across = 4, .thread_columns = 8}
                              : BlockTile{.down = 2, .across = 2};
  const bool has_room_for_teams =
      int64_t{4} * threads * least.thread_rows * least.thread_columns * 5 / 4 <=
      target.shared_bytes;
  BlockTile best;
  double best_cost = INFINITY;
  for (BlockTile tile = least; tile.down <= threads; tile.down *= 2) {
    for (tile.across = least.across; tile.down * tile.across <= threads; tile.across *= 2) {
      tile.teams = threads / (tile.down * tile.across);
      if (tile.teams > (has_room_for_teams ? kMostTeams : 1) ||
          std::max(tile.down, tile.across) > 4 * std::min(tile.down, tile.across))
        continue;
      double cost = 0;
      for (const int64_t size : sizes)
        cost += std::log(estimated_cycles(product, tile, target, size));
      if (cost >= best_cost) continue;
      best = tile;
      best_cost = cost;
    }
  }
  return best;
}

}  // namespace tw::gpu
