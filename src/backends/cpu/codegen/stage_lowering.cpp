#include "backends/cpu/codegen/stage_lowering.h"

#include <algorithm>

#include "backends/cpu/codegen/cuts.h"
#include "backends/cpu/codegen/legality.h"
#include "backends/cpu/codegen/prefetches.h"
#include "backends/cpu/codegen/staging.h"
#include "base/error.h"
#include "expr/traverse.h"

namespace tw {
namespace {

class StageLowering {
 public:
  StageLowering(const Stage& stage, const Schedule& schedule, int shared_axes, LoopNest& nest)
      : stage_(stage),
        term_(stage.term),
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
                      [&](const LoopPoint& point, Block& body) { store_map(point, body); });
      return;
    }
    // The accumulators are the points of the output loops that stand inside the reduction's.
    const auto& partial = schedule_.partial_sums();
    const size_t slab_level = partial ? schedule_.position_of(partial->at) + 1 : 0;
    const auto inside = std::span(loops_).subspan(slab_level);
    reduction_level_ = slab_level + (std::ranges::find_if(
                                         inside, [&](const auto& loop) { return reduces(loop); }) -
                                     inside.begin());
    for (const ScheduledLoop& loop : std::span(loops_).subspan(reduction_level_)) {
      if (reduces(loop)) continue;
      TW_ASSERT(loop.kind != LoopKind::Serial, "a serial output loop inside a reduction");
      tile_loops_.push_back(loop);
    }
    const auto reduce = [&](const LoopPoint& tile, Block& body) { reduce_tile(tile, body); };
    const auto& decoded = schedule_.decoded_panel();
    if (!partial && !decoded) return operands_.build(0, reduction_level_, start, block, reduce);
    const size_t level = partial ? slab_level : schedule_.position_of(decoded->at) + 1;
    builder_.build(0, level, start, block, [&](const LoopPoint& panel, Block& body) {
      slab_ = panel;
      if (decoded) decode_panel(panel, body);
      builder_.build(level, reduction_level_, panel, body, reduce);
    });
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

  int add_buffer(DType dtype, Scope scope, int64_t size) {
    nest_.buffers.push_back({dtype, scope, size, true});
    return static_cast<int>(nest_.buffers.size()) - 1;
  }

  Expr value_of(int buffer, int lanes) const {
    return load(buffer, nest_.buffers[buffer].dtype, Indices{var(kLaneVar, lanes)});
  }
  Expr value_of(const Accumulator& accumulator) const {
    return value_of(accumulator.buffer, accumulator.lanes);
  }

  /// The terms that are summed before the loops move on to other rows.
  Expr slab_terms() const {
    const auto& partial = schedule_.partial_sums();
    return partial ? stage_.terms() / stage_.extents[partial->at.first] * partial->at.second
                   : stage_.terms();
  }

  Expr slab_start() const {
    return schedule_.partial_sums() ? slab_.ranges[stage_.output_axes].begin : Expr(0);
  }

  /// Where the sums at `point` wait between slabs.
  Expr partial_place(const LoopPoint& point) const {
    const auto within = [&](int axis) {
      return point.ranges[axis].begin - slab_.ranges[axis].begin;
    };
    const int n = stage_.output_axes - 1;
    return within(tile_loops_[0].axis) * schedule_.step_outside(n, reduction_level_) + within(n);
  }

  /// Fills the scratch panel, and makes the terms read it. Its loops are those of the GEMM's terms
  /// and columns.
  void decode_panel(const LoopPoint& panel, Block& block) {
    const auto& [buffer, at] = *schedule_.decoded_panel();
    const auto& [n, width] = at;
    const Indices axes = vars_over(stage_.extents);
    const Expr place = linearize(std::span(axes).subspan(stage_.output_axes),
                                 std::span(stage_.extents).subspan(stage_.output_axes)) %
                           slab_terms() * width +
                       axes[n] % width;
    term_ = stage_.term.arg(0) * load(buffer, DType::F32, {&place, 1});
    std::vector<ScheduledLoop> loops(loops_.begin() + static_cast<int64_t>(reduction_level_),
                                     loops_.end());
    std::erase_if(loops, [&, n = n](const ScheduledLoop& loop) { return loop.axis < n; });
    for_tile(loops, panel, block, [&, buffer = buffer](const LoopPoint& point, Block& body) {
      const Indices here = point.axes();
      body.push_back({Assign{
          {buffer, substitute(place, here), substitute(stage_.term.arg(1), here)}, point.lanes}});
    });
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

  void store_map(const LoopPoint& point, Block& block) const {
    const Indices position = output_position(point);
    for (const Store& store : stage_.stores) {
      const Expr value = operands_.value_at(store.value, position);
      block.push_back(
          {Assign{{store.buffer, substitute(store.offset, position), value}, point.lanes}});
    }
  }

  void reduce_tile(const LoopPoint& tile, Block& block) {
    const int term_lanes =
        stage_.axes() > stage_.output_axes ? builder_.lanes_along(stage_.axes() - 1) : 0;
    const DType dtype = stage_.dot != nullptr ? stage_.dot->accumulator() : stage_.term.dtype();
    const Expr identity = identity_of(stage_.reducer, dtype);
    accumulators_.clear();
    for_tile(tile_loops_, tile, block, [&](const LoopPoint& point, Block& body) {
      const int lanes = term_lanes > 0 ? term_lanes : point.lanes.count;
      accumulators_.push_back(
          {output_position(point), add_buffer(dtype, Scope::Register, lanes), lanes});
      body.push_back({Assign{{accumulators_.back().buffer, 0, identity}, {lanes, lanes}}});
    });
    if (schedule_.blocks()) {
      sum_blocks(tile, term_lanes > 0, block);
    } else {
      accumulate_from(reduction_level_, tile, term_lanes > 0, block);
    }
    const auto& partial = schedule_.partial_sums();
    if (!partial) return finish_tile(tile, term_lanes, block);
    If is_last{eq(slab_.ranges[partial->at.first].end, stage_.extents[partial->at.first])};
    finish_tile(tile, term_lanes, is_last.if_true);
    for_tile(tile_loops_, tile, is_last.if_false, [&](const LoopPoint& point, Block& body) {
      body.push_back({Assign{
          {partial->buffer, partial_place(point), value_of(accumulator_at(point))}, point.lanes}});
    });
    block.push_back({std::move(is_last)});
  }

  void finish_tile(const LoopPoint& tile, int term_lanes, Block& block) {
    if (is_staged(tile)) return finish_through_stack(tile, block);
    for_tile(tile_loops_, tile, block, [&](const LoopPoint& point, Block& body) {
      Accumulator result = accumulator_at(point);
      if (term_lanes > 0) {
        const int folded = add_buffer(value_of(result).dtype(), Scope::Register, 1);
        body.push_back({FoldLanes{folded, result.buffer, combiner_of(stage_.reducer)}});
        result = {{}, folded, 1};
      }
      store_results(stage_, point, value_of(result), body);
    });
  }

  void accumulate_from(size_t level, const LoopPoint& start, bool lanes_are_terms, Block& block) {
    operands_.build(level, loops_.size(), start, block, [&](const LoopPoint& point, Block& body) {
      accumulate(point, lanes_are_terms, body);
    });
  }

  /// Leaves the whole sums in the accumulators, as float32.
  void sum_blocks(const LoopPoint& tile, bool lanes_are_terms, Block& block) {
    const Schedule::Blocks& blocks = *schedule_.blocks();
    for (Accumulator& sum : accumulators_) {
      sum.totals = add_buffer(blocks.totals, Scope::Register, sum.lanes);
      block.push_back(
          {Assign{{sum.totals, 0, constant(blocks.totals, 0)}, {sum.lanes, sum.lanes}}});
    }
    if (const auto& partial = schedule_.partial_sums()) {
      If is_later{ne(slab_.ranges[partial->at.first].begin, 0)};
      for_tile(tile_loops_, tile, is_later.if_true, [&](const LoopPoint& point, Block& body) {
        const Expr so_far = load(partial->buffer, DType::F32, Indices{partial_place(point)});
        body.push_back({Assign{{accumulator_at(point).totals, 0, so_far}, point.lanes}});
      });
      block.push_back({std::move(is_later)});
    }
    const size_t level = schedule_.position_of(blocks.at) + 1;
    operands_.build(reduction_level_, level, tile, block, [&](const LoopPoint& first, Block& body) {
      sum_block(level, first, lanes_are_terms, body);
    });
    for (Accumulator& sum : accumulators_) {
      sum.buffer = add_buffer(DType::F32, Scope::Register, sum.lanes);
      const Expr total = cast(DType::F32, value_of(sum.totals, sum.lanes));
      block.push_back({Assign{{sum.buffer, 0, total}, {sum.lanes, sum.lanes}}});
    }
  }

  void sum_block(size_t level, const LoopPoint& first, bool lanes_are_terms, Block& block) {
    const bool is_scaled = stage_.block_scale.defined();
    const auto for_sums = [&](FunctionRef<Store(const Accumulator&, const Indices&)> store) {
      for_tile(tile_loops_, first, block, [&](const LoopPoint& point, Block& body) {
        const Accumulator& sum = accumulator_at(point);
        const Expr active = lanes_are_terms ? sum.lanes : point.lanes.active;
        body.push_back({Assign{store(sum, point.axes()), {sum.lanes, active}}});
      });
    };
    for_sums([&](const Accumulator& sum, const Indices& axes) {
      return Store{sum.buffer, 0,
                   is_scaled ? substitute(stage_.block_start, axes) : constant(DType::F32, 0)};
    });
    if (is_scaled && schedule_.streamed()) prefetch_scales(first, block);
    accumulate_from(level, first, lanes_are_terms, block);
    for_sums([&](const Accumulator& sum, const Indices& axes) {
      const Expr total = value_of(sum.totals, sum.lanes);
      const Expr part = cast(total.dtype(), value_of(sum));
      return Store{
          sum.totals, 0,
          is_scaled ? fma(part, substitute(stage_.block_scale, axes), total) : total + part};
    });
  }

  void accumulate(const LoopPoint& point, bool lanes_are_terms, Block& block) const {
    const Accumulator& accumulator = accumulator_at(point);
    const Expr so_far = value_of(accumulator);
    const Expr term = operands_.value_at(term_, point.axes());
    if (&accumulator == &accumulators_.front() && schedule_.prefetched().buffer >= 0)
      block.push_back(
          {next_panel_at(point, stage_, schedule_.prefetched(), slab_start(), slab_terms())});
    if (schedule_.streamed() && starts_line(accumulator))
      add_once(stream_at(point, stage_, *schedule_.streamed()), block);
    if (stage_.dot != nullptr) {
      block.push_back({Dot{stage_.dot, accumulator.buffer, term.arg(0), term.arg(1), point.lanes}});
      return;
    }
    const bool fuses =
        stage_.reducer == Reducer::Sum && term.op() == Op::Mul && is_float(term.dtype());
    Expr next = fuses ? fma(term.arg(0), term.arg(1), so_far)
                      : binary(combiner_of(stage_.reducer), so_far, term);
    if (lanes_are_terms)
      next = select(lt(var(kLaneVar, accumulator.lanes), point.lanes.active), next, so_far);
    block.push_back(
        {Assign{{accumulator.buffer, 0, next}, {accumulator.lanes, point.lanes.active}}});
  }

  /// Whether an accumulator's vector of a GEMV's B is the first of a cache line.
  bool starts_line(const Accumulator& accumulator) const {
    constexpr int64_t kLineBytes = 64;
    const int64_t entry_bytes = byte_size(nest_.buffers[schedule_.streamed()->buffer].dtype);
    return (&accumulator - accumulators_.data()) * accumulator.lanes * entry_bytes % kLineBytes ==
           0;
  }

  /// Unrolled steps that read one packed word would all ask for the same line.
  static void add_once(const Prefetch& prefetch, Block& block) {
    const auto is_same = [&](const Stmt& statement) {
      const auto* other = std::get_if<Prefetch>(&statement.what);
      return other != nullptr && other->buffer == prefetch.buffer &&
             other->offset == prefetch.offset;
    };
    if (std::ranges::none_of(block, is_same)) block.push_back({prefetch});
  }

  /// The scales of a streamed GEMV's next tile. They lie apart, one short run for each block.
  void prefetch_scales(const LoopPoint& first, Block& block) const {
    const Schedule::Stream& stream = *schedule_.streamed();
    const int n = stage_.output_axes - 1;
    for_tile(tile_loops_, first, block, [&](const LoopPoint& point, Block& body) {
      Indices axes = point.axes();
      axes[n] = min(at_lane(axes[n], 0) + stream.panels * stream.width, stage_.extents[n] - 1);
      for (const Expr read : loads_in(stage_.block_scale)) {
        if (read.uses_var(n) && !read.arg(0).has_load())
          body.push_back({Prefetch{read.id(), substitute(read.arg(0), axes)}});
      }
    });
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
    const DType dtype = value_of(accumulators_[0]).dtype();
    const int stack = add_buffer(dtype, Scope::Stack, rows * row_length);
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
      store_results(stage_, point, load(stack, dtype, Indices{place(point)}), body);
    });
  }

  const Stage& stage_;
  Expr term_;  ///< The stage's, or the same over a decoded panel.
  const Schedule& schedule_;
  const std::vector<ScheduledLoop>& loops_;
  LoopNest& nest_;
  LoopBuilder builder_;
  OperandStaging operands_;
  size_t reduction_level_ = 0;
  LoopPoint slab_;  ///< At the start of the panel, or of its slab, that is being lowered.
  std::vector<ScheduledLoop> tile_loops_;
  std::vector<Accumulator> accumulators_;
};

}  // namespace

void lower_scheduled(const Stage& stage, const Schedule& schedule, int shared_axes,
                     const LoopPoint& start, LoopNest& nest, Block& block) {
  StageLowering(stage, schedule, shared_axes, nest).lower(start, block);
}

void store_results(const Stage& stage, const LoopPoint& point, Expr reduced, Block& block) {
  Indices position = point.axes();
  position.resize(stage.output_axes);
  for (const Store& store : stage.stores) {
    const Expr value = replace_loads(substitute(store.value, position), [&](Expr read) {
      return read.id() == kAccumulator ? reduced : read;
    });
    block.push_back(
        {Assign{{store.buffer, substitute(store.offset, position), value}, point.lanes}});
  }
}

}  // namespace tw
