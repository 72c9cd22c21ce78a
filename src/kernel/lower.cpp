#include "kernel/lower.h"

#include <algorithm>

#include "base/error.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "kernel/cuts.h"
#include "kernel/half_floats.h"
#include "kernel/loop_builder.h"
#include "kernel/staging.h"
#include "kernel/vector_math.h"

namespace tw {
namespace {

class StageLowering {
 public:
  StageLowering(const Stage& stage, const Schedule& schedule, int shared_axes, LoopNest& nest)
      : stage_(stage),
        schedule_(schedule),
        loops_(schedule.loops()),
        nest_(nest),
        builder_(loops_, find_cuts(stage, schedule, shared_axes)),
        operands_(stage, schedule, builder_, nest) {
    schedule.check(stage);
  }

  void lower(const LoopPoint& start, Block& block) {
    if (stage_.kind == StageKind::Map) {
      operands_.build(0, loops_.size(), start, block,
                      [&](const LoopPoint& point, Block& body) { store_results(point, {}, body); });
      return;
    }
    // The accumulators are the points of the output loops that stand inside the reduction's.
    reduction_level_ =
        std::ranges::find_if(loops_, [&](const auto& loop) { return reduces(loop); }) -
        loops_.begin();
    for (const ScheduledLoop& loop : std::span(loops_).subspan(reduction_level_)) {
      if (reduces(loop)) continue;
      TW_ASSERT(loop.kind != LoopKind::Serial, "a serial output loop inside a reduction");
      tile_loops_.push_back(loop);
    }
    operands_.build(0, reduction_level_, start, block,
                    [&](const LoopPoint& tile, Block& body) { reduce_tile(tile, body); });
  }

 private:
  struct Accumulator {
    Indices position;  ///< On the output axes.
    int buffer = 0;
    int lanes = 1;
  };

  bool reduces(const ScheduledLoop& loop) const { return loop.axis >= stage_.output_axes; }

  Indices output_position(const LoopPoint& point) const {
    Indices position = point.axes();
    position.resize(stage_.output_axes);
    return position;
  }

  int add_buffer(Scope scope, int64_t size) {
    nest_.buffers.push_back({stage_.term.dtype(), scope, size, true});
    return static_cast<int>(nest_.buffers.size()) - 1;
  }

  Expr value_of(const Accumulator& accumulator) const {
    return load(accumulator.buffer, stage_.term.dtype(), Indices{var(kLaneVar, accumulator.lanes)});
  }

  const Accumulator& accumulator_at(const LoopPoint& point) const {
    const auto found =
        std::ranges::find(accumulators_, output_position(point), &Accumulator::position);
    TW_ASSERT(found != accumulators_.end());
    return *found;
  }

  /// Calls `body` for each accumulator of a tile. `loops` are the tile's, in some form.
  void for_tile(const std::vector<ScheduledLoop>& loops, const LoopPoint& tile, Block& block,
                LoopBuilder::Body body) const {
    LoopBuilder(loops, std::vector<std::vector<int64_t>>(stage_.axes()))
        .build(0, loops.size(), tile, block, body);
  }

  void store_results(const LoopPoint& point, Expr reduced, Block& block) const {
    const Indices position = output_position(point);
    for (const Store& store : stage_.stores) {
      Expr value = reduced.defined() ? substitute(store.value, position)
                                     : operands_.value_at(store.value, position);
      if (reduced.defined()) {
        value = replace_loads(
            value, [&](Expr read) { return read.id() == kAccumulator ? reduced : read; });
      }
      block.push_back(
          {Assign{{store.buffer, substitute(store.offset, position), value}, point.lanes}});
    }
  }

  void reduce_tile(const LoopPoint& tile, Block& block) {
    const int term_lanes =
        stage_.axes() > stage_.output_axes ? builder_.lanes_along(stage_.axes() - 1) : 0;
    const Expr identity = identity_of(stage_.reducer, stage_.term.dtype());
    accumulators_.clear();
    for_tile(tile_loops_, tile, block, [&](const LoopPoint& point, Block& body) {
      const int lanes = term_lanes > 0 ? term_lanes : point.lanes.count;
      accumulators_.push_back({output_position(point), add_buffer(Scope::Register, lanes), lanes});
      body.push_back({Assign{{accumulators_.back().buffer, 0, identity}, {lanes, lanes}}});
    });
    operands_.build(
        reduction_level_, loops_.size(), tile, block,
        [&](const LoopPoint& point, Block& body) { accumulate(point, term_lanes > 0, body); });
    if (is_staged(tile)) return finish_through_stack(tile, block);
    for_tile(tile_loops_, tile, block, [&](const LoopPoint& point, Block& body) {
      Accumulator result = accumulator_at(point);
      if (term_lanes > 0) {
        const int folded = add_buffer(Scope::Register, 1);
        body.push_back({FoldLanes{folded, result.buffer, combiner_of(stage_.reducer)}});
        result = {{}, folded, 1};
      }
      store_results(point, value_of(result), body);
    });
  }

  void accumulate(const LoopPoint& point, bool lanes_are_terms, Block& block) const {
    const Accumulator& accumulator = accumulator_at(point);
    const Expr so_far = value_of(accumulator);
    const Expr term = operands_.value_at(stage_.term, point.axes());
    if (&accumulator == &accumulators_.front()) add_prefetch(point, block);
    const bool fuses =
        stage_.reducer == Reducer::Sum && term.op() == Op::Mul && is_float(term.dtype());
    Expr next = fuses ? fma(term.arg(0), term.arg(1), so_far)
                      : binary(combiner_of(stage_.reducer), so_far, term);
    if (lanes_are_terms)
      next = select(lt(var(kLaneVar, accumulator.lanes), point.lanes.active), next, so_far);
    block.push_back(
        {Assign{{accumulator.buffer, 0, next}, {accumulator.lanes, point.lanes.active}}});
  }

  void add_prefetch(const LoopPoint& point, Block& block) const {
    const Schedule::Prefetch& wanted = schedule_.prefetched();
    if (wanted.buffer < 0) return;
    const std::vector<Expr> reads = loads_in(stage_.term);
    const Expr read = *std::ranges::find(reads, wanted.buffer, &Expr::id);
    Indices first_lane(kMaxVars);
    first_lane[kLaneVar] = 0;
    Indices axes = point.axes();
    for (Expr& axis : axes) axis = substitute(axis, first_lane);
    Indices first_term = axes;
    std::fill(first_term.begin() + stage_.output_axes, first_term.end(), 0);

    // Each tile fetches its share of the next `distance` elements, as slowly as that allows.
    const Expr start = substitute(read.arg(0), first_term);
    const Expr progress = substitute(read.arg(0), axes) - start;
    const AxisRange& turns = point.ranges[wanted.shared_along];
    const Shape terms(stage_.extents.begin() + stage_.output_axes, stage_.extents.end());
    const Expr width = wanted.distance / product(terms);
    const Expr pace = ceil_div(width, turns.tiles);
    const Expr share = min(turns.tile * pace, width - pace) * product(terms);
    block.push_back(
        {Prefetch{wanted.buffer, start + wanted.distance + share + progress / width * pace}});
  }

  bool is_staged(const LoopPoint& tile) const {
    const int axis = schedule_.staged_axis();
    return axis >= 0 && tile.ranges[axis].end - tile.ranges[axis].begin != 1;
  }

  void finish_through_stack(const LoopPoint& tile, Block& block) {
    const int row_axis = schedule_.staged_axis();
    const int column_axis = tile_loops_.back().axis;
    const int64_t rows = (tile.ranges[row_axis].end - tile.ranges[row_axis].begin).as_int().value();
    const int64_t row_length = 2 * std::ssize(accumulators_) / rows * accumulators_[0].lanes;
    const int stack = add_buffer(Scope::Stack, rows * row_length);
    const auto place = [&](const LoopPoint& point) {
      const auto within = [&](int axis) {
        return point.ranges[axis].begin - tile.ranges[axis].begin;
      };
      return within(row_axis) * row_length + within(column_axis);
    };
    for_tile(tile_loops_, tile, block, [&](const LoopPoint& point, Block& body) {
      body.push_back({Assign{{stack, place(point), value_of(accumulator_at(point))}, point.lanes}});
    });
    std::vector<ScheduledLoop> rolled = tile_loops_;
    std::ranges::find(rolled, row_axis, &ScheduledLoop::axis)->kind = LoopKind::Serial;
    // A row as one wide vector interleaves the long dependent chains of its registers.
    const auto columns = std::ranges::find(rolled, column_axis, &ScheduledLoop::axis);
    const int64_t width =
        (tile.ranges[column_axis].end - tile.ranges[column_axis].begin).as_int().value_or(0);
    if (columns->kind == LoopKind::Unrolled && width > columns->step) columns->step = width;
    for_tile(rolled, tile, block, [&](const LoopPoint& point, Block& body) {
      store_results(point, load(stack, stage_.term.dtype(), Indices{place(point)}), body);
    });
  }

  const Stage& stage_;
  const Schedule& schedule_;
  const std::vector<ScheduledLoop>& loops_;
  LoopNest& nest_;
  LoopBuilder builder_;
  OperandStaging operands_;
  size_t reduction_level_ = 0;
  std::vector<ScheduledLoop> tile_loops_;
  std::vector<Accumulator> accumulators_;
};

/// Where a stage's loops start: the call's box on the grid axes, and the whole of the others.
LoopPoint box_of(const Kernel& kernel, const Stage& stage, const LoopNest& nest) {
  LoopPoint point;
  for (int axis = 0; axis < stage.axes(); ++axis) {
    const Expr extent = stage.extents[axis];
    AxisRange range = AxisRange::whole(0, extent);
    if (axis < kernel.grid_axes() && !provably_le(extent, kernel.granules[axis])) {
      range.unit = kernel.granules[axis];
      range.begin = nest.scalars[2 * static_cast<size_t>(axis)] * range.unit;
      range.end = min(nest.scalars[2 * static_cast<size_t>(axis) + 1] * range.unit, extent);
    }
    point.ranges.push_back(range);
  }
  return point;
}

/// Lowers every stage with `axis` held at one position.
void lower_row(const Kernel& kernel, const std::vector<Schedule>& schedules, int axis,
               Expr position, LoopNest& nest, Block& block) {
  for (size_t i = 0; i < kernel.stages.size(); ++i) {
    LoopPoint start = box_of(kernel, kernel.stages[i], nest);
    start.ranges[axis] = AxisRange::whole(position, position + 1);
    start.next_var = 1;
    StageLowering(kernel.stages[i], schedules[i], axis + 1, nest).lower(start, block);
  }
}

}  // namespace

LoopNest lower_to_loops(Kernel kernel, const KernelSchedule& schedule) {
  LoopNest nest;
  for (int axis = 0; axis < kernel.grid_axes(); ++axis) {
    // A space keeps these apart from any name in a model.
    nest.scalars.insert(nest.scalars.end(),
                        {symbol(cat("begin ", axis)), symbol(cat("end ", axis))});
  }
  for (const Expr size : kernel.symbols()) nest.scalars.push_back(size);

  widen_half_floats(kernel);
  nest.buffers = kernel.buffers;
  for (Stage& stage : kernel.stages) {
    stage.reads.clear();
    stage.change_exprs([](Expr expr) { return expand_math(contract_multiply_adds(expr)); });
  }

  const LoopPoint box = box_of(kernel, kernel.stages[0], nest);
  if (kernel.stages.size() > 1 && kernel.grid_axes() == 1) {
    For rows{0, box.ranges[0].begin, box.ranges[0].end};
    lower_row(kernel, schedule.stages, 0, var(0, kernel.stages[0].extents[0]), nest, rows.body);
    nest.body.push_back({std::move(rows)});
    return nest;
  }
  Block general;
  for (size_t i = 0; i < kernel.stages.size(); ++i) {
    const Stage& stage = kernel.stages[i];
    StageLowering(stage, schedule.stages[i], 0, nest).lower(box_of(kernel, stage, nest), general);
  }
  if (schedule.single_row.empty()) {
    nest.body = std::move(general);
    return nest;
  }
  const int axis = kernel.tile.row_axis;
  const AxisRange& rows = box.ranges[axis];
  If one_row{eq(rows.end - rows.begin, 1), {}, std::move(general)};
  lower_row(kernel, schedule.single_row, axis, rows.begin, nest, one_row.if_true);
  nest.body.push_back({std::move(one_row)});
  return nest;
}

}  // namespace tw
