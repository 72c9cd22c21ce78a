#include "backends/cpu/codegen/lower.h"

#include <algorithm>

#include "backends/cpu/codegen/blocked_sums.h"
#include "backends/cpu/codegen/cuts.h"
#include "backends/cpu/codegen/legality.h"
#include "backends/cpu/codegen/loop_builder.h"
#include "backends/cpu/codegen/matrix_lowering.h"
#include "backends/cpu/codegen/shortlist_lowering.h"
#include "backends/cpu/codegen/softmax_lowering.h"
#include "backends/cpu/codegen/stage_lowering.h"
#include "base/error.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "kernel/half_floats.h"
#include "kernel/requantize.h"
#include "kernel/vector_math.h"

namespace tw {
namespace {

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
        store_results(stage_, point, at(shortcut_.value, point), inside);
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
      store_results(stage_, point, load(results, DType::F32, Indices{place(point)}), body);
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
    lower_scheduled(sum, with_blocked_sum(sum, schedule), sum.axes(), point, nest_, block);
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
  lower_scheduled(stage, schedule, shared_axes, start, nest, block);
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

/// For any kernel but one of stitched rows. A GEMM chooses among its schedules by its rows.
void lower_box(const Kernel& kernel, const KernelSchedule& schedule, const LoopPoint& box,
               LoopNest& nest, Block& block) {
  const auto lower_stages = [&](const LoopPoint& start, Block& body) {
    for (size_t i = 0; i < kernel.stages.size(); ++i) {
      const Stage& stage = kernel.stages[i];
      lower_stage(kernel, stage, schedule.stages[i], 0,
                  i == 0 ? start : box_of(kernel, stage, nest), nest, body);
    }
  };
  const bool has_matrix = kernel.stages[0].matrix != nullptr;
  Block general;
  has_matrix ? lower_on_matrix_unit(kernel, box, nest, general, lower_stages)
             : lower_stages(box, general);
  if (!schedule.few_rows.empty()) {
    const AxisRange& rows = box.ranges[kernel.tile.row_axis];
    If few{le(rows.end - rows.begin, kernel.tile.few_rows), {}, std::move(general)};
    lower_stage(kernel, kernel.stages[0], schedule.few_rows[0], 0, box, nest, few.if_true);
    general = {{std::move(few)}};
  }
  if (schedule.gemv.empty()) {
    std::ranges::move(general, std::back_inserter(block));
    return;
  }
  const int axis = kernel.tile.row_axis;
  const AxisRange& rows = box.ranges[axis];
  // A matrix unit sums in another order, and a result must not depend on its box.
  const Expr count = has_matrix ? kernel.stages[0].extents[axis] : rows.end - rows.begin;
  If one_row{eq(count, 1), {}, std::move(general)};
  LoopPoint row = box;
  row.ranges[axis] = AxisRange::whole(rows.begin, rows.begin + 1);
  lower_stage(kernel, kernel.stages[0], schedule.gemv[0], axis + 1, row, nest, one_row.if_true);
  block.push_back({std::move(one_row)});
}

}  // namespace

LoopNest lower_to_loops(Kernel kernel, const KernelSchedule& schedule, const Target& target) {
  LoopNest nest;
  for (int axis = 0; axis < kernel.grid_axes(); ++axis) {
    // A space keeps these apart from any name in a model.
    nest.scalars.insert(nest.scalars.end(),
                        {symbol(cat("begin ", axis)), symbol(cat("end ", axis))});
  }
  for (const Expr size : kernel.symbols()) nest.scalars.push_back(size);

  widen_half_floats(kernel, target.converts_float16);
  nest.buffers = kernel.buffers;
  for (Stage& stage : kernel.stages) {
    stage.reads.clear();
    stage.change_exprs([&](Expr expr) {
      return expand_math(target.has_fma ? expand_requantization(expr) : expr);
    });
  }

  const LoopPoint box = box_of(kernel, kernel.stages[0], nest);
  if (kernel.stages[0].kind == StageKind::Softmax) {
    lower_online_softmax(kernel, target, box, nest, nest.body);
    return nest;
  }
  if (kernel.stages.size() > 1 && kernel.grid_axes() == 1) {
    For rows{0, box.ranges[0].begin, box.ranges[0].end};
    lower_row(kernel, schedule.stages, 0, var(0, kernel.stages[0].extents[0]), nest, rows.body);
    nest.body.push_back({std::move(rows)});
    return nest;
  }
  const auto lower = [&](const Kernel& plain, const LoopPoint& part, Block& block) {
    lower_box(plain, schedule, part, nest, block);
  };
  kernel.shortlist ? lower_shortlist(kernel, box, nest.body, lower) : lower(kernel, box, nest.body);
  return nest;
}

}  // namespace tw
