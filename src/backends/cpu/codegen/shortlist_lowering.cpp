#include "backends/cpu/codegen/shortlist_lowering.h"

#include <algorithm>

#include "base/error.h"
#include "library/reservoir.h"
#include "library/top_k.h"

namespace tw {
namespace {

/// An odd number of cache lines, so that a column's rows fall into different sets.
constexpr int64_t kBlockPitch = kShortlistBlock + 16;

/// The loops over the blocks of columns, for rows that `point` has already narrowed to one block.
void lower_score_blocks(const Kernel& kernel, LoopPoint point, Block& block, GemmLowering gemm) {
  const KernelShortlist& shortlist = *kernel.shortlist;
  const Stage& stage = kernel.stages[0];
  const int m = kernel.tile.row_axis;
  const int n = stage.output_axes - 1;
  const AxisRange rows = m < 0 ? AxisRange::whole(0, 1) : point.ranges[m];
  const AxisRange columns = point.ranges[n];
  const Expr length = stage.extents[n];
  const Expr blocks = ceil_div(length, kShortlistBlock);

  For loop{point.next_var++, columns.begin / kShortlistBlock,
           ceil_div(columns.end, kShortlistBlock)};
  const Expr begin = var(loop.var, blocks) * kShortlistBlock;
  const Expr end = min(begin + kShortlistBlock, length);
  Kernel plain = kernel;
  Store& store = *std::ranges::find(plain.stages[0].stores, shortlist.buffer, &Store::buffer);
  const Expr row = m < 0 ? Expr(0) : var(m, stage.extents[m]);
  const std::span<const Expr> lines = std::span(stage.extents).first(n);
  const Indices first = point.axes();
  const Expr entries = ceil_div(length, shortlist.run_length) * shortlist.width;
  const ExternalCall call{
      library::kShortlistBlockSymbol,
      {{shortlist.scores, 0},
       {shortlist.reservoirs, 0},
       {shortlist.buffer, linearize(std::span(first).first(n), lines) * entries}},
      {rows.end - rows.begin, kBlockPitch, product(lines.subspan(m + 1)) * entries, begin, end,
       columns.begin, columns.end, shortlist.run_length, shortlist.width,
       shortlist.greatest ? 1 : 0}};
  TW_ASSERT((call.addresses.size() + call.sizes.size()) * 8 == sizeof(library::ScoreBlock));

  store.buffer = shortlist.scores;
  store.offset = (row - rows.begin) * kBlockPitch + var(n, length) - begin;
  point.ranges[n] = {begin, end, 0, length, kShortlistBlock};
  gemm(plain, point, loop.body);
  loop.body.push_back({call});
  block.push_back({std::move(loop)});
}

}  // namespace

void tile_shortlist(Kernel& kernel, const Target& target) {
  // Each block of rows reads all of B, and its scores take up to half of the private cache.
  // Guesses.
  constexpr int64_t kFewestRows = 32;
  constexpr int64_t kMostRows = 256;
  KernelShortlist& shortlist = *kernel.shortlist;
  const int m = kernel.tile.row_axis;
  TW_ASSERT(kShortlistBlock % kernel.tile.columns == 0 &&
            kernel.stages[0].extents[kernel.grid_axes() - 1] == shortlist.length);
  kernel.granules.back() = shortlist.run_length;
  shortlist.block_rows =
      std::clamp(target.private_bytes / 2 / (4 * kShortlistBlock), kFewestRows, kMostRows);
  const Expr rows = m < 0 ? Expr(1) : min(kernel.stages[0].extents[m], shortlist.block_rows);
  shortlist.scores = kernel.add_scratch(DType::F32, rows * kBlockPitch);
  shortlist.reservoirs =
      kernel.add_scratch(DType::U64, rows * library::Reservoir::words(shortlist.width));
}

void lower_shortlist(const Kernel& kernel, const LoopPoint& box, Block& block, GemmLowering gemm) {
  const Stage& stage = kernel.stages[0];
  const int m = kernel.tile.row_axis;
  std::vector<ScheduledLoop> batches;
  for (int axis = 0; axis < stage.output_axes - 1; ++axis) {
    if (axis != m) batches.push_back({axis});
  }
  // The scores' offset mentions these loops' variables beside the stage's, so they must differ.
  LoopPoint start = box;
  start.next_var = stage.axes();
  LoopBuilder(batches, std::vector<std::vector<int64_t>>(stage.axes()))
      .build(0, batches.size(), start, block, [&](const LoopPoint& batch, Block& body) {
        if (m < 0) return lower_score_blocks(kernel, batch, body, gemm);
        const AxisRange& rows = batch.ranges[m];
        const Expr extent = stage.extents[m];
        const Expr count = rows.end - rows.begin;
        const Expr blocks = ceil_div(count, kernel.shortlist->block_rows);
        LoopPoint point = batch;
        point.repeat(blocks, extent + 1, body, [&](Expr number, Block& inside) {
          const auto edge = [&](Expr before) { return rows.begin + count * before / blocks; };
          const Expr begin = point.let(edge(number), extent, inside);
          point.ranges[m] = {begin, point.let(edge(number + 1), extent + 1, inside), 0, extent};
          lower_score_blocks(kernel, point, inside, gemm);
        });
      });
}

}  // namespace tw
