#include "backends/cpu/codegen/lower.h"

#include <algorithm>

#include "backends/cpu/codegen/blocked_sums.h"
#include "backends/cpu/codegen/cuts.h"
#include "backends/cpu/codegen/legality.h"
#include "backends/cpu/codegen/loop_builder.h"
#include "backends/cpu/codegen/staging.h"
#include "base/error.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "kernel/half_floats.h"
#include "kernel/vector_math.h"

namespace tw {
namespace {

/// What a GEMM fetches of B's next panel at one step of K. Every tile of rows reads the whole of
/// the present panel, so each fetches one share of the next, spread evenly over its steps.
Prefetch prefetch_at(const LoopPoint& point, const Stage& stage, const Schedule::Prefetch& wanted) {
  const std::vector<Expr> reads = loads_in(stage.term);
  const Expr offset = std::ranges::find(reads, wanted.buffer, &Expr::id)->arg(0);
  Indices axes = point.axes();
  for (Expr& axis : axes) axis = at_lane(axis, 0);
  const Expr here = substitute(offset, axes);
  std::fill(axes.begin() + stage.output_axes, axes.end(), 0);
  const Expr panel = substitute(offset, axes);

  const AxisRange& rows = point.ranges[wanted.shared_along];
  const Expr width = wanted.distance / stage.terms();
  const Expr per_step = ceil_div(width, rows.tiles);
  const Expr share = min(rows.tile * per_step, width - per_step) * stage.terms();
  return {wanted.buffer, panel + wanted.distance + share + (here - panel) / width * per_step};
}

class StageLowering {
 public:
  StageLowering(const Stage& stage, const Schedule& schedule, int shared_axes, LoopNest& nest)
      : stage_(stage),
        schedule_(schedule),
        loops_(schedule.loops()),
        nest_(nest),
        builder_(loops_, find_cuts(stage, schedule, shared_axes)),
        operands_(stage, schedule, builder_, nest) {
    check_loops(stage, schedule);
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
    int totals = -1;  ///< The buffer that blocks are added to, if there are blocks.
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

  /// Calls `body` for each accumulator of a tile. `loops` are the tile's, unrolled or not.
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
    if (schedule_.blocks()) {
      sum_blocks(tile, term_lanes > 0, block);
    } else {
      accumulate_from(reduction_level_, tile, term_lanes > 0, block);
    }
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

  void accumulate_from(size_t level, const LoopPoint& start, bool lanes_are_terms, Block& block) {
    operands_.build(level, loops_.size(), start, block, [&](const LoopPoint& point, Block& body) {
      accumulate(point, lanes_are_terms, body);
    });
  }

  /// Leaves the whole sums in the accumulators.
  void sum_blocks(const LoopPoint& tile, bool lanes_are_terms, Block& block) {
    const auto [at, wide] = *schedule_.blocks();
    const auto set = [](int buffer, const Accumulator& like, Expr value, Block& body) {
      body.push_back({Assign{{buffer, 0, value}, {like.lanes, like.lanes}}});
    };
    const auto totals_of = [wide = wide](const Accumulator& accumulator) {
      return load(accumulator.totals, wide, Indices{var(kLaneVar, accumulator.lanes)});
    };
    for (Accumulator& accumulator : accumulators_) {
      accumulator.totals = static_cast<int>(nest_.buffers.size());
      nest_.buffers.push_back({wide, Scope::Register, accumulator.lanes, true});
      set(accumulator.totals, accumulator, constant(wide, 0), block);
    }
    const size_t level = schedule_.position_of(at) + 1;
    operands_.build(reduction_level_, level, tile, block,
                    [&](const LoopPoint& iteration, Block& body) {
                      for (const Accumulator& accumulator : accumulators_)
                        set(accumulator.buffer, accumulator, constant(DType::F32, 0), body);
                      accumulate_from(level, iteration, lanes_are_terms, body);
                      for (const Accumulator& accumulator : accumulators_) {
                        const Expr totals = totals_of(accumulator);
                        set(accumulator.totals, accumulator,
                            totals + cast(totals.dtype(), value_of(accumulator)), body);
                      }
                    });
    for (const Accumulator& accumulator : accumulators_)
      set(accumulator.buffer, accumulator, cast(DType::F32, totals_of(accumulator)), block);
  }

  void accumulate(const LoopPoint& point, bool lanes_are_terms, Block& block) const {
    const Accumulator& accumulator = accumulator_at(point);
    const Expr so_far = value_of(accumulator);
    const Expr term = operands_.value_at(stage_.term, point.axes());
    if (&accumulator == &accumulators_.front() && schedule_.prefetched().buffer >= 0)
      block.push_back({prefetch_at(point, stage_, schedule_.prefetched())});
    const bool fuses =
        stage_.reducer == Reducer::Sum && term.op() == Op::Mul && is_float(term.dtype());
    Expr next = fuses ? fma(term.arg(0), term.arg(1), so_far)
                      : binary(combiner_of(stage_.reducer), so_far, term);
    if (lanes_are_terms)
      next = select(lt(var(kLaneVar, accumulator.lanes), point.lanes.active), next, so_far);
    block.push_back(
        {Assign{{accumulator.buffer, 0, next}, {accumulator.lanes, point.lanes.active}}});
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

/// Lowers a sum with a shortcut under the schedule of its usual case. Each tile of unrolled vectors
/// tests once whether the shortcut applies to all of it. If not, its results go through the stack,
/// where those that need it are replaced one at a time by the full sum.
class ShortcutLowering {
 public:
  ShortcutLowering(const Stage& stage, const Shortcut& shortcut, const Schedule& schedule,
                   int shared_axes, LoopNest& nest)
      : stage_(stage),
        usual_(usual_case(stage)),
        shortcut_(shortcut),
        nest_(nest),
        builder_(schedule.loops(), find_cuts(usual_, schedule, shared_axes)),
        end_(schedule.loops().size()),
        tile_level_(end_) {
    check_loops(usual_, schedule);
    while (tile_level_ > 0 && schedule.loops()[tile_level_ - 1].kind != LoopKind::Serial)
      --tile_level_;
    for (const ScheduledLoop& loop : std::span(schedule.loops()).subspan(tile_level_)) {
      const int64_t step = schedule.step_outside(loop.axis, tile_level_);
      scalar_loops_.push_back({loop.axis});
      tile_shape_.push_back(step > 0 ? step : stage.extents[loop.axis]);
    }
  }

  void lower(const LoopPoint& start, Block& block) {
    builder_.build(0, tile_level_, start, block, [&](const LoopPoint& tile, Block& body) {
      If branch{.condition = needs_sums(tile, body), .rarely_true = true};
      store_with_sums(tile, branch.if_true);
      for_vectors(tile, branch.if_false, [&](const LoopPoint& point, Block& inside) {
        store_results(point, at(shortcut_.value, point), inside);
      });
      body.push_back({std::move(branch)});
    });
  }

 private:
  static Expr at(Expr expr, const LoopPoint& point) { return substitute(expr, point.axes()); }

  int add_buffer(DType dtype, Scope scope, Expr size) {
    nest_.buffers.push_back({dtype, scope, size, true});
    return static_cast<int>(nest_.buffers.size()) - 1;
  }

  void for_vectors(const LoopPoint& tile, Block& block, LoopBuilder::Body body) const {
    builder_.build(tile_level_, end_, tile, block, body);
  }

  void store_results(const LoopPoint& point, Expr result, Block& block) const {
    for (const Store& store : stage_.stores) {
      const Expr value = replace_loads(at(store.value, point), [&](Expr read) {
        return read.id() == kAccumulator ? result : read;
      });
      block.push_back({Assign{{store.buffer, at(store.offset, point), value}, point.lanes}});
    }
  }

  Expr needs_sums(const LoopPoint& tile, Block& block) {
    Expr applies = boolean(true);
    Lanes lanes;
    for_vectors(tile, block, [&](const LoopPoint& point, Block&) {
      applies = applies & at(shortcut_.applies, point);
      lanes = point.lanes;
    });
    int flags = add_buffer(DType::Bool, Scope::Register, lanes.count);
    const Expr is_active = lt(var(kLaneVar, lanes.count), lanes.active);
    block.push_back({Assign{{flags, 0, ~applies & is_active}, lanes}});
    if (lanes.count > 1) {
      const int vector = std::exchange(flags, add_buffer(DType::Bool, Scope::Register, 1));
      block.push_back({FoldLanes{flags, vector, Op::Or}});
    }
    return load(flags, DType::Bool, Indices{0});
  }

  void store_with_sums(const LoopPoint& tile, Block& block) {
    const int results = add_buffer(DType::F32, Scope::Stack, product(tile_shape_));
    const int settled = add_buffer(DType::Bool, Scope::Stack, product(tile_shape_));
    const auto place = [&](const LoopPoint& point) {
      Indices within;
      for (const ScheduledLoop& loop : scalar_loops_)
        within.push_back(point.ranges[loop.axis].begin - tile.ranges[loop.axis].begin);
      return linearize(within, tile_shape_);
    };
    for_vectors(tile, block, [&](const LoopPoint& point, Block& body) {
      body.push_back({Assign{{results, place(point), at(shortcut_.value, point)}, point.lanes}});
      body.push_back({Assign{{settled, place(point), at(shortcut_.applies, point)}, point.lanes}});
    });
    LoopBuilder(scalar_loops_, std::vector<std::vector<int64_t>>(stage_.axes()))
        .build(0, scalar_loops_.size(), tile, block, [&](const LoopPoint& point, Block& body) {
          If unsettled{~load(settled, DType::Bool, Indices{place(point)})};
          const Expr sum = full_sum(point, unsettled.if_true);
          unsettled.if_true.push_back({Assign{{results, place(point), sum}}});
          body.push_back({std::move(unsettled)});
        });
    for_vectors(tile, block, [&](const LoopPoint& point, Block& body) {
      store_results(point, load(results, DType::F32, Indices{place(point)}), body);
    });
  }

  /// One result, with vectors along the last axis of its terms.
  Expr full_sum(const LoopPoint& point, Block& block) {
    constexpr int64_t kLanes = 32;  // A guess.
    const int total = add_buffer(DType::F32, Scope::Register, 1);
    Stage sum = stage_;
    sum.term = shortcut_.term;
    sum.stores = {{total, 0, load(kAccumulator, DType::F32, {})}};
    Schedule schedule(sum);
    schedule.split(sum.axes() - 1, kLanes).vectorize(sum.axes() - 1);
    StageLowering(sum, with_blocked_sum(sum, schedule), sum.axes(), nest_).lower(point, block);
    return load(total, DType::F32, Indices{0});
  }

  const Stage& stage_;
  Stage usual_;
  Shortcut shortcut_;
  LoopNest& nest_;
  LoopBuilder builder_;
  size_t end_;
  size_t tile_level_;
  std::vector<ScheduledLoop> scalar_loops_;  ///< Over the axes of a tile.
  Shape tile_shape_;
};

void lower_stage(const Kernel& kernel, const Stage& stage, const Schedule& schedule,
                 int shared_axes, const LoopPoint& start, LoopNest& nest, Block& block) {
  if (const std::optional<Shortcut> shortcut = find_shortcut(stage); shortcut && !kernel.directives)
    return ShortcutLowering(stage, *shortcut, schedule, shared_axes, nest).lower(start, block);
  StageLowering(stage, schedule, shared_axes, nest).lower(start, block);
}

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
    lower_stage(kernel, kernel.stages[i], schedules[i], axis + 1, start, nest, block);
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
    stage.change_exprs([](Expr expr) { return expand_math(expr); });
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
    lower_stage(kernel, stage, schedule.stages[i], 0, box_of(kernel, stage, nest), nest, general);
  }
  if (schedule.gemv.empty()) {
    nest.body = std::move(general);
    return nest;
  }
  const int axis = kernel.tile.row_axis;
  const AxisRange& rows = box.ranges[axis];
  If one_row{eq(rows.end - rows.begin, 1), {}, std::move(general)};
  lower_row(kernel, schedule.gemv, axis, rows.begin, nest, one_row.if_true);
  nest.body.push_back({std::move(one_row)});
  return nest;
}

}  // namespace tw
