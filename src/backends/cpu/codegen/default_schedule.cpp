#include "backends/cpu/codegen/default_schedule.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/codegen/blocked_sums.h"
#include "backends/cpu/codegen/loop_ir.h"
#include "base/text.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/code_size.h"
#include "kernel/axes.h"
#include "kernel/tiling.h"

namespace tw {
namespace {

using LoopNames = std::vector<Schedule::LoopName>;

/// Independent sums needed to keep two FMA units of latency 4 busy.
constexpr int kChainsInFlight = 8;

// The rest are guesses. `tune` overrules those that go through `Choices`.

/// An epilogue of more operations runs as a loop over the rows of a micro-kernel, not unrolled.
constexpr int kLongEpilogue = 6;
constexpr int64_t kUnrolledTerms = 4;
constexpr int64_t kOpenSize = 256;  ///< Stands for a K or an N that is not known yet.
/// The fewest micro-kernels in a block of rows that repay fetching a panel.
constexpr int64_t kFewestBlockTiles = 22;
constexpr int64_t kTermsInSlab = 1024;
/// So many operations are a long dependent chain, which only several registers at once overlap.
constexpr int kPolynomial = 16;
constexpr int64_t kMostUnrolledTerms = 25;  ///< A 5x5 window.
constexpr int kLargestUnrolledTerm = 16;
constexpr int64_t kFewestLanes = 4;
constexpr int kFewestDivisions = 3;
constexpr int kDivisionCost = 4;

int64_t size_or(Expr size, int64_t guess) { return size.as_int().value_or(guess); }

int epilogue_cost(const Stage& stage) {
  int cost = 0;
  for (const Store& store : stage.stores) cost += arithmetic_cost(store.value);
  return cost;
}

/// Whether the stores are too much code to unroll. Guarded ones do not count: their loop is cut at
/// the guards, and each piece holds only one arm.
bool is_large(const Stage& stage, int vector_axis) {
  int size = 0;
  for (const Store& store : stage.stores)
    size += store.value.has_guard() ? 0 : code_size(store.value, vector_axis);
  return size > kLargestBody / 2;
}

/// Whether most of the work is in subscripts that must be divided lane by lane, as when several
/// operands broadcast at run time. Vectors would then only multiply the code.
bool is_bound_by_divisions(const Stage& stage, int vector_axis) {
  int divisions = 0;
  for (const Store& store : stage.stores) divisions += divisions_along(store.value, vector_axis);
  return divisions >= kFewestDivisions && divisions * kDivisionCost > epilogue_cost(stage);
}

/// `lanes`, or fewer if the axis is shorter.
int64_t lanes_for(Expr extent, int64_t lanes) {
  return std::clamp<int64_t>(std::bit_ceil(static_cast<uint64_t>(size_or(extent, lanes))), 2,
                             lanes);
}

/// The lanes of a loop over `extent`: unless tuned, as many as fill `registers` registers.
int64_t pick_lanes(const std::string& name, Expr extent, int64_t registers, const Target& target,
                   Choices& choices) {
  std::vector<int64_t> widths;
  for (int64_t lanes = target.float_lanes(); lanes <= kMostLanes; lanes *= 2)
    widths.push_back(lanes_for(extent, lanes));
  return choices.pick(name, lanes_for(extent, registers * target.float_lanes()), widths);
}

LoopNames reduction_loops(const Stage& stage) {
  LoopNames loops;
  for (int axis = stage.output_axes; axis < stage.axes(); ++axis) loops.emplace_back(axis, 1);
  return loops;
}

/// Splits the column axis into `width` columns of unrolled vectors, and returns those loops.
LoopNames vectorize_columns(Schedule& schedule, int axis, int64_t width, int lanes) {
  schedule.split(axis, width);
  LoopNames inner;
  if (width > lanes) {
    schedule.split(axis, lanes).unroll(axis, lanes);
    inner.emplace_back(axis, lanes);
  }
  schedule.vectorize(axis);
  inner.emplace_back(axis, 1);
  return inner;
}

/// Unrolled by this many, the steps along K shift their packed word by constants.
int64_t steps_per_word(const Kernel& kernel) {
  return std::min<int64_t>(kernel.tile.steps_per_word, kMostUnrolledSteps);
}

/// K-blocking: has all the rows of a block take a slab of the panel before the next, and returns
/// the slab's terms. It is a whole number of the blocks of the sum.
int64_t block_depth(const Kernel& kernel, Schedule& schedule) {
  const Stage& stage = kernel.stages[0];
  const int k = stage.output_axes;
  const int64_t extent = stage.extents[k].as_int().value();
  const int64_t inner = stage.terms().as_int().value() / extent;
  const auto [blocked_axis, block] = schedule.blocks()->at;
  const int64_t unit = blocked_axis == k ? block : 1;
  const int64_t step = std::max<int64_t>(kTermsInSlab / inner / unit, 1) * unit;
  // The blocks of the sum then have a loop of their own, or else there is one block in a slab.
  if (step > unit) schedule.split_outermost(k, step);
  std::vector<Schedule::LoopName> inside = {{kernel.tile.row_axis, kernel.tile.rows}};
  for (const ScheduledLoop& loop :
       std::span(schedule.loops()).subspan(schedule.position_of({k, step}) + 1))
    inside.emplace_back(loop.axis, loop.step);
  schedule.reorder(inside).keep_partial_sums(kernel.tile.partial_sums, {k, step});
  return step * inner;
}

/// Blocks of rows stay in the private cache while each panel of B passes over them.
Schedule schedule_gemm(const Kernel& kernel, const Target& target, Choices& choices) {
  const Stage& stage = kernel.stages[0];
  const MicroKernel& tile = kernel.tile;
  const int m = tile.row_axis;
  const int64_t rows = tile.rows;
  const int64_t columns = tile.columns;
  const int n = stage.output_axes - 1;
  const int64_t depth = size_or(stage.terms(), kOpenSize);
  const int64_t row_bytes = std::max<int64_t>(depth, 1) * 4;
  const int64_t panels = (size_or(stage.extents[n], kOpenSize) + columns - 1) / columns;

  Schedule schedule(stage);
  // If all of B fits the L1 cache, the rows can be the outer loop instead.
  const bool is_small = panels * columns * row_bytes <= target.private_bytes / 16;
  const bool decodes = tile.staged_b >= 0 && stage.matrix == nullptr;
  const bool rows_outside = m == n - 1 && !decodes && tile.partial_sums < 0 &&
                            choices.pick_whether("rows_outside", is_small);
  if (!rows_outside) {
    const int64_t tiles = std::clamp<int64_t>(target.private_bytes / 2 / (rows * row_bytes),
                                              kFewestBlockTiles, kMostBlockTiles);
    const int64_t picked = choices.pick("block_tiles", tiles, {4, 10, 22, 44, 128});
    schedule.split(m, rows * (tile.partial_sums < 0 ? picked : std::min(picked, kMostBlockTiles)));
  }
  schedule.split(m, rows).unroll(m);
  const LoopNames vectors = vectorize_columns(schedule, n, columns, target.float_lanes());
  if (!rows_outside) schedule.reorder({{m, rows}});
  schedule.reorder(reduction_loops(stage)).reorder({{m, 1}}).reorder(vectors);
  const int k = stage.axes() - 1;
  if (k > n && size_or(stage.extents[k], 0) >= 2 * kUnrolledTerms) {
    const int64_t terms =
        choices.pick("unrolled_terms", std::max(kUnrolledTerms, steps_per_word(kernel)), {1, 2, 8});
    if (terms > 1) schedule.split(k, terms).unroll(k);
  }
  if (choices.pick_whether("stage_accumulators", epilogue_cost(stage) > kLongEpilogue))
    schedule.stage_accumulators(m);
  if (decodes) schedule.decode_panel(tile.staged_b, {n, columns});
  schedule = with_blocked_sum(stage, schedule);
  const int64_t slab = tile.partial_sums >= 0 ? block_depth(kernel, schedule) : depth;
  if (!rows_outside && tile.panels >= 0 && tile.panel_size % std::max<int64_t>(depth, 1) == 0 &&
      choices.pick_whether("prefetch", true))
    schedule.prefetch(tile.panels, tile.panel_size / std::max<int64_t>(depth, 1) * slab, m,
                      tile.packed_size);
  return schedule;
}

Schedule schedule_gemv(const Kernel& kernel, const Target& target, Choices& choices) {
  const Stage& stage = kernel.stages[0];
  const int64_t panel = kernel.tile.columns;
  const auto panels_for = [&](int64_t chains) {
    return std::max<int64_t>(chains * target.float_lanes() / panel, 1);
  };
  const int64_t panels = choices.pick("single_row_panels", panels_for(kChainsInFlight),
                                      {1, panels_for(4), panels_for(12)});
  Schedule schedule(stage);
  const LoopNames vectors =
      vectorize_columns(schedule, stage.output_axes - 1, panels * panel, target.float_lanes());
  schedule.reorder(reduction_loops(stage)).reorder(vectors);
  if (const int64_t steps = steps_per_word(kernel); steps > 1)
    schedule.split(stage.axes() - 1, steps).unroll(stage.axes() - 1);
  const MicroKernel& tile = kernel.tile;
  if (tile.panels >= 0 && stage.matrix == nullptr && tile.panel_size > 0 &&
      choices.pick_whether("stream", kernel.buffers[tile.panels].is_cold))
    schedule.stream(
        {tile.panels, panel, tile.panel_size, panels, tile.packed_size, target.open_pages});
  return with_blocked_sum(stage, schedule);
}

/// `suffix` keeps apart the names of the choices of different stages.
Schedule schedule_map(const Stage& stage, int first_free, const Target& target, Choices& choices,
                      const std::string& suffix) {
  Schedule schedule(stage);
  const int n = stage.output_axes - 1;
  if (n < first_free || is_bound_by_divisions(stage, n)) return schedule;
  LoopNames inner;
  for (int axis = first_free; axis < n; ++axis) {
    if (!is_formula_axis(stage, axis)) continue;
    schedule.unroll(axis);
    inner.emplace_back(axis, 1);
  }
  int registers = epilogue_cost(stage) >= kPolynomial ? 4 : 2;
  if (!inner.empty() || is_large(stage, n)) {
    registers = 1;
  } else if (!is_contiguous(stage.exprs(), n)) {
    registers = 1;
    // A transpose finishes the cache lines that one vector has touched before it moves on.
    for (int axis = first_free; axis < n && inner.empty() && !stage.stores[0].value.has_guard();
         ++axis) {
      if (stage.stores[0].value.uses_var(axis) && is_contiguous(stage.exprs(), axis))
        inner.emplace_back(axis, 1);
    }
  }
  schedule.split(n, pick_lanes("map_lanes" + suffix, stage.extents[n], registers, target, choices))
      .vectorize(n);
  return schedule.reorder(inner).reorder({{n, 1}});
}

/// Vectors run along the last output axis: pooling, depthwise convolution, sums over outer axes.
Schedule schedule_across_outputs(const Stage& stage, int first_unrollable, const Target& target,
                                 Choices& choices, const std::string& suffix) {
  Schedule schedule(stage);
  const int n = stage.output_axes - 1;
  const Expr terms = stage.terms();
  const bool small_window = size_or(terms, INT64_MAX) <= kMostUnrolledTerms &&
                            arithmetic_cost(stage.term) <= 2 &&
                            code_size(stage.term, n) <= kLargestUnrolledTerm;
  const bool slides = small_window && n - 1 >= first_unrollable && stage.extents[n - 1].is_const();
  const bool unrolls = small_window && choices.pick_whether("unroll_window" + suffix, true);
  for (int axis = stage.output_axes; unrolls && axis < stage.axes(); ++axis) {
    if (stage.extents[axis].is_const()) schedule.unroll(axis);
  }
  const int registers = slides || !is_contiguous({&stage.term, 1}, n) ? 1 : 4;
  schedule
      .split(n, pick_lanes("window_lanes" + suffix, stage.extents[n], registers, target, choices))
      .vectorize(n);
  schedule.reorder(reduction_loops(stage));
  // Neighbouring windows share most of their loads.
  const int64_t windows = slides ? choices.pick("windows" + suffix, 4, {1, 2, 3, 6, 7, 8}) : 1;
  if (windows > 1) schedule.split(n - 1, windows).unroll(n - 1).reorder({{n - 1, 1}});
  return schedule.reorder({{n, 1}});
}

Schedule schedule_reduction(const Stage& stage, int first_free, int grid_axes, const Target& target,
                            Choices& choices, const std::string& suffix) {
  const int n = stage.output_axes - 1;
  const int k = stage.axes() - 1;
  const auto suits = [&](int axis) {
    return size_or(stage.extents[axis], kFewestLanes) >= kFewestLanes &&
           is_contiguous({&stage.term, 1}, axis);
  };
  const bool has_outputs = n >= first_free;
  const bool along_terms = k > n && suits(k) && !(has_outputs && suits(n));
  if (has_outputs && !along_terms)
    return schedule_across_outputs(stage, std::max(grid_axes, 1), target, choices, suffix);
  Schedule schedule(stage);
  if (!along_terms) return schedule;
  // These lanes decide the order of the sum, so they are not open to tuning.
  const int64_t registers =
      size_or(stage.extents[k], INT64_MAX) > 8 * int64_t{target.float_lanes()} ? 4 : 2;
  return schedule.split(k, lanes_for(stage.extents[k], registers * target.float_lanes()))
      .vectorize(k);
}

}  // namespace

KernelSchedule default_schedule(const Kernel& kernel, const Target& target, Choices& choices) {
  KernelSchedule schedule;
  if (kernel.stages[0].kind == StageKind::Softmax) return schedule;
  if (kernel.stages[0].kind == StageKind::Contract) {
    const int m = kernel.tile.row_axis;
    const bool needs_no_vectors =
        kernel.stages[0].matrix != nullptr && kernel.stages[0].dot != nullptr;
    schedule.stages.push_back(m < 0 || needs_no_vectors ? schedule_gemv(kernel, target, choices)
                                                        : schedule_gemm(kernel, target, choices));
    if (m >= 0 && !exact_quotient(kernel.stages[0].extents[m], 2)) {
      schedule.gemv.push_back(schedule_gemv(kernel, target, choices));
    }
    if (schedule.stages[0].decoded_panel() && !kernel.stages[0].extents[m].is_const())
      schedule.few_rows.push_back(Schedule(schedule.stages[0]).decode_in_registers());
    return schedule;
  }
  // Stitched stages share the loop over rows, so that axis is not theirs to vectorise.
  const int first_free = kernel.stages.size() > 1 ? kernel.grid_axes() : 0;
  for (const Stage& whole : kernel.stages) {
    const Stage stage = usual_case(whole);
    const std::string suffix = schedule.stages.empty() ? "" : cat('_', schedule.stages.size());
    schedule.stages.push_back(
        stage.kind == StageKind::Map
            ? schedule_map(stage, first_free, target, choices, suffix)
            : with_blocked_sum(stage, schedule_reduction(stage, first_free, kernel.grid_axes(),
                                                         target, choices, suffix)));
  }
  return schedule;
}

}  // namespace tw
