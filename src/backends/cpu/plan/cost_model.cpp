#include "backends/cpu/plan/cost_model.h"

#include <algorithm>
#include <cmath>

namespace tw {

double time_of(const TileLoad& tile, double weight_bytes, const Target& target) {
  // Guesses, all four.
  constexpr double kCallNs = 25;
  constexpr double kInstructionsPerCycle = 2;
  constexpr double kExposed = 0.3;      // Of the shorter of computing and fetching: not overlapped.
  constexpr double kUsableCache = 0.6;  // Hits fade out as a tile grows from this to twice as much.
  const double fill = tile.activations / (kUsableCache * static_cast<double>(target.private_bytes));
  const double far_activations =
      tile.activations - tile.near_activations * std::clamp(2 - fill, 0.0, 1.0);

  const double rate = target.float_lanes() * kInstructionsPerCycle * target.cycles_per_ns;
  // Rows seldom come to a whole number of register tiles.
  const double ragged = tile.tiled_rows > 0 ? 0.5 / tile.tiled_rows : 0;
  const double computing =
      std::max(tile.work / rate * (1 + ragged),
               (tile.activations + tile.weights) / target.private_bytes_per_ns);
  const double weights_rate = weight_bytes <= static_cast<double>(target.cluster_bytes)
                                  ? target.cluster_bytes_per_ns
                                  : target.main_bytes_per_ns;
  const double fetching = (tile.weights - tile.near_weights) / weights_rate;
  return kCallNs + std::max(computing, fetching) + kExposed * std::min(computing, fetching) +
         far_activations / target.cluster_bytes_per_ns;
}

CostModel::CostModel(const SizedSegment& sized, const Target& target)
    : sized_(sized), target_(target) {
  for (const int use : sized.uses()) {
    for (const Touch& touch : sized.touches(sized.whole(use))) {
      if (sized.is_constant(touch.tensor) && sized.readers(touch.tensor)[0] == use)
        weight_bytes_ += touch.bytes;
    }
  }
}

bool CostModel::stays_cached(const Touch& weights) const {
  const bool recurrent = std::ssize(sized_.readers(weights.tensor)) >= kRecurrentReads &&
                         weights.bytes <= target_.private_bytes;
  return recurrent || weight_bytes_ <= target_.private_bytes;
}

double CostModel::time(const Tile& tile, FunctionRef<double(const Touch&)> nearby) const {
  if (tile.rows.empty() || tile.columns.empty()) return 0;
  TileLoad load{.work = sized_.work(tile)};
  load.tiled_rows = tiled_rows_of(static_cast<double>(tile.rows.size()), sized_.kernel(tile.use));
  for (const Touch& touch : sized_.touches(tile)) {
    if (touch.tensor < 0) continue;
    const auto size = static_cast<double>(touch.bytes);
    const bool constant = sized_.is_constant(touch.tensor);
    (constant ? load.weights : load.activations) += size;
    (constant ? load.near_weights : load.near_activations) += size * nearby(touch);
  }
  return time_of(load, static_cast<double>(weight_bytes_), target_);
}

double CostModel::time_alone(const Tile& tile) const {
  return time(tile, [&](const Touch& touch) {
    const bool cached = sized_.is_constant(touch.tensor) && stays_cached(touch);
    return cached || sized_.in_arena(touch.tensor) ? 1.0 : 0.0;
  });
}

double CostModel::crossing_time(const Touch& touch, bool by_columns, int parts) const {
  if (parts == 1 || touch.tensor < 0 || sized_.writer(touch.tensor) < 0) return 0;
  // Most readers are cut by rows. But where many kernels read a row each, those are cut by columns.
  constexpr size_t kManyReaders = 8;  // A guess.
  const bool read_by_columns = touch.written && sized_.readers(touch.tensor).size() > kManyReaders;
  return crossing_time(static_cast<double>(touch.bytes) *
                       (by_columns == read_by_columns ? kAlignedCrossing : 1 - 1.0 / parts));
}

double CostModel::time_among(const Tile& tile, int parts) const {
  double ns = time_alone(tile);
  for (const Touch& touch : sized_.touches(tile))
    ns += crossing_time(touch, tile.columns.size() < sized_.columns(tile.use), parts);
  return ns;
}

std::vector<Tile> CostModel::split(const Tile& tile, int parts) const {
  const int64_t row_tiles = most_row_parts(tile.rows.size(), sized_.kernel(tile.use));
  int64_t best_down = 1;
  int64_t best_across = 1;
  double best_time = INFINITY;
  for (int64_t wanted = parts; wanted >= 1; --wanted) {
    if (parts % wanted != 0 && wanted != row_tiles) continue;
    const int64_t down = std::min(wanted, row_tiles);
    const int64_t across = std::min(parts / down, tile.columns.size());
    const Tile largest{tile.use, part_of(tile.rows, down - 1, down),
                       part_of(tile.columns, across - 1, across)};
    const double time = time_among(largest, static_cast<int>(down * across));
    if (time < best_time)
      std::tie(best_time, best_down, best_across) = std::tuple(time, down, across);
  }
  std::vector<Tile> tiles;
  for (int64_t row = 0; row < best_down; ++row) {
    for (int64_t column = 0; column < best_across; ++column) {
      tiles.push_back({tile.use, part_of(tile.rows, row, best_down),
                       part_of(tile.columns, column, best_across)});
    }
  }
  return tiles;
}

double CostModel::time_shared(const Tile& tile, int workers) const {
  const double undivided = time_alone(tile);
  if (workers == 1 || undivided < 2 * target_.handoff_ns) return undivided;
  const std::vector<Tile> tiles = split(tile, workers);
  const double divided =
      time_among(tiles.back(), static_cast<int>(tiles.size())) * (1 + kImbalance);
  return std::min(undivided, divided + 2 * target_.handoff_ns);
}

}  // namespace tw
