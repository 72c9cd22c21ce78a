#include "plan/cost_model.h"

#include <algorithm>
#include <cmath>

namespace tw {

CostModel::CostModel(const SizedSegment& sized, const Target& target)
    : sized_(sized), target_(target) {
  for (const int use : sized.uses()) {
    for (const Touch& touch : sized.touches(sized.whole(use))) {
      const bool constant =
          touch.tensor >= 0 && sized.home(touch.tensor) == SegmentTensor::Home::Constant;
      if (constant && sized.readers(touch.tensor)[0] == use) weight_bytes_ += touch.bytes;
    }
  }
}

bool CostModel::stays_cached(const Touch& weights) const {
  const bool recurrent =
      sized_.readers(weights.tensor).size() > 2 && weights.bytes <= target_.private_bytes;
  return recurrent || weight_bytes_ <= target_.private_bytes;
}

double CostModel::time(const Tile& tile, FunctionRef<double(const Touch&)> nearby) const {
  constexpr double kCallNs = 25;
  constexpr double kInstructionsPerCycle = 2;
  /// The share of the shorter of computing and fetching that the longer does not hide.
  constexpr double kExposed = 0.5;
  if (tile.rows.empty() || tile.columns.empty()) return 0;

  double bytes = 0;
  double activations = 0;
  double near_activations = 0;
  double near_weights = 0;
  for (const Touch& touch : sized_.touches(tile)) {
    if (touch.tensor < 0) continue;
    const auto size = static_cast<double>(touch.bytes);
    const bool constant = sized_.home(touch.tensor) == SegmentTensor::Home::Constant;
    bytes += size;
    if (!constant) activations += size;
    (constant ? near_weights : near_activations) += size * nearby(touch);
  }
  // Hits fade out as the tile grows from 0.6 of the cache to twice that.
  const double fill = activations / (0.6 * static_cast<double>(target_.private_bytes));
  const double far_bytes = bytes - near_weights - near_activations * std::clamp(2 - fill, 0.0, 1.0);

  const double rate = target_.float_lanes() * kInstructionsPerCycle * target_.cycles_per_ns;
  const double computing = std::max(sized_.work(tile) / rate, bytes / target_.private_bytes_per_ns);
  const double fetching = far_bytes / target_.shared_bytes_per_ns;
  return kCallNs + std::max(computing, fetching) + kExposed * std::min(computing, fetching);
}

double CostModel::time_alone(const Tile& tile, int parts) const {
  // A worker that takes columns reads rows that the others wrote.
  const bool by_columns = parts > 1 && tile.columns.size() < sized_.columns(tile.use);
  return time(tile, [&](const Touch& touch) {
    switch (sized_.home(touch.tensor)) {
      case SegmentTensor::Home::Constant: return stays_cached(touch) ? 1.0 : 0.0;
      case SegmentTensor::Home::Slot: return 0.0;
      default: return by_columns ? 1.0 / parts : parts > 1 ? 0.75 : 1.0;
    }
  });
}

std::vector<Tile> CostModel::split(const Tile& tile, int parts) const {
  const int64_t row_tiles =
      std::max<int64_t>(tile.rows.size() * 2 / (sized_.kernel(tile.use).rows_per_tile + 1), 1);
  int64_t best_down = 1;
  int64_t best_across = 1;
  double best_time = INFINITY;
  for (int64_t wanted = parts; wanted >= 1; --wanted) {
    if (parts % wanted != 0 && wanted != row_tiles) continue;
    const int64_t down = std::min(wanted, row_tiles);
    const int64_t across = std::min(parts / down, tile.columns.size());
    const Tile largest{tile.use, part_of(tile.rows, down - 1, down),
                       part_of(tile.columns, across - 1, across)};
    const double time = time_alone(largest, static_cast<int>(down * across));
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
  const double undivided = time_alone(tile, 1);
  if (workers == 1 || undivided < 2 * target_.handoff_ns) return undivided;
  const std::vector<Tile> tiles = split(tile, workers);
  const double divided =
      time_alone(tiles.back(), static_cast<int>(tiles.size())) * (1 + kImbalance);
  return std::min(undivided, divided + 2 * target_.handoff_ns);
}

}  // namespace tw
