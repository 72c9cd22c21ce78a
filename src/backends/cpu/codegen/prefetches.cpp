#include "backends/cpu/codegen/prefetches.h"

#include <algorithm>

#include "expr/index.h"
#include "expr/traverse.h"

namespace tw {
namespace {

/// Where the first lane reads a buffer: now, and at an earlier step along K.
struct ReadPlaces {
  ReadPlaces(const LoopPoint& point, const Stage& stage, int buffer, Expr first_step) {
    const std::vector<Expr> reads = loads_in(stage.term);
    const Expr read = *std::ranges::find(reads, buffer, &Expr::id);
    Indices axes = point.axes();
    for (Expr& axis : axes) axis = at_lane(axis, 0);
    here = substitute(read.arg(0), axes);
    std::fill(axes.begin() + stage.output_axes, axes.end(), 0);
    axes[stage.output_axes] = first_step;
    start = substitute(read.arg(0), axes);
    entry_bytes = byte_size(read.dtype());
  }

  Expr here;
  Expr start;
  int64_t entry_bytes = 0;
};

}  // namespace

Prefetch next_panel_at(const LoopPoint& point, const Stage& stage, const Schedule::Prefetch& wanted,
                       Expr first, Expr terms) {
  const ReadPlaces read(point, stage, wanted.buffer, first);
  const AxisRange& rows = point.ranges[wanted.shared_along];
  const Expr width = wanted.distance / terms;
  const Expr per_step = ceil_div(width, rows.tiles);
  const Expr share = min(rows.tile * per_step, width - per_step) * terms;
  const Expr next = min(read.start + wanted.distance, wanted.size - wanted.distance);
  return {wanted.buffer, next + share + (read.here - read.start) / width * per_step};
}

Prefetch stream_at(const LoopPoint& point, const Stage& stage, const Schedule::Stream& stream) {
  const int64_t open = stream.open_pages;
  constexpr int64_t kPageBytes = 4096;
  const ReadPlaces read(point, stage, stream.buffer, 0);
  const int64_t steps = stream.panel_size / stream.width;
  const int64_t windows =
      std::max<int64_t>(stream.panel_size * read.entry_bytes / (open * kPageBytes), 1);
  const int64_t page = (steps + windows * open - 1) / (windows * open);
  const int64_t window = page * open;

  const Expr step = (read.here - read.start) / stream.width;
  const Expr ahead = (step / window + 1) * window + step % open * page + step % window / open;
  // Past its end, a panel goes on in the one that takes its place in the next tile.
  const Expr next =
      min(read.start + stream.panels * stream.panel_size, stream.size - stream.panel_size);
  const Expr start = select(lt(ahead, steps), read.start, next - stream.panel_size);
  return {stream.buffer, start + ahead * stream.width, Prefetch::Level::First};
}

}  // namespace tw
