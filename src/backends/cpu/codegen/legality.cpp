#include "backends/cpu/codegen/legality.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/codegen/staging.h"
#include "base/error.h"
#include "base/text.h"
#include "expr/index.h"
#include "expr/traverse.h"

namespace tw {
namespace {

using About = Objection::About;
using Verdict = std::optional<Objection>;

constexpr int64_t kLongestStep = int64_t{1} << 30;

/// Tests one loop against those around it.
Verdict test_loop(const Stage& stage, const Schedule& schedule, int position) {
  const ScheduledLoop& loop = schedule.loops()[position];
  const auto object = [&](About about, std::string cause, std::string fix) {
    return Objection{about, position, std::move(cause), std::move(fix)};
  };
  if (loop.axis < 0 || loop.axis >= stage.axes() || loop.step < 1 || loop.step > kLongestStep)
    return object(About::Step, "takes steps that are out of range", "split by less");
  const int64_t outer = schedule.step_outside(loop.axis, position);
  if (outer != 0 && outer <= loop.step) {
    return object(About::Order, "stands inside a loop over a smaller part of the same axis",
                  "keep the outer loop of a split outside its inner loop");
  }
  if (outer % loop.step != 0) {
    return object(About::Step, cat("takes steps of ", loop.step, " within steps of ", outer),
                  "split an inner loop by a divisor of its length");
  }
  if (loop.kind == LoopKind::Serial) {
    for (const ScheduledLoop& around : std::span(schedule.loops()).first(position)) {
      if (around.axis == loop.axis && around.kind != LoopKind::Serial) {
        return object(About::Kind, "is a plain loop inside an unrolled loop over the same axis",
                      "unroll or vectorize it too");
      }
      const bool keeps_sums =
          schedule.partial_sums() &&
          schedule.partial_sums()->at == Schedule::LoopName(around.axis, around.step);
      if (around.axis >= stage.output_axes && loop.axis < stage.output_axes && !keeps_sums) {
        return object(About::Order, "runs over results inside a loop of the reduction",
                      "move it further out, or unroll or vectorize it so that each of its "
                      "results gets a register");
      }
    }
  } else if (loop.kind == LoopKind::Unrolled) {
    if (outer == 0 && !stage.extents[loop.axis].is_const()) {
      return object(About::Kind,
                    cat("cannot be unrolled: its length depends on ", stage.extents[loop.axis]),
                    "split it, and unroll the inner loop");
    }
  } else if (outer == 0) {
    return object(About::Kind, "is a whole axis, which cannot be one vector",
                  "split it by the number of lanes, and vectorize the inner loop");
  } else if (position + 1 != std::ssize(schedule.loops())) {
    return object(About::Kind, "is vectorized, but is not the innermost loop",
                  "vectorize one loop, and put it last with reorder");
  }
  return {};
}

Verdict test_grid(const Kernel& kernel, const Stage& stage, const Schedule& schedule) {
  for (int position = 0; position < std::ssize(schedule.loops()); ++position) {
    const ScheduledLoop& loop = schedule.loops()[position];
    if (loop.axis >= kernel.grid_axes() || loop.kind == LoopKind::Serial) continue;
    const bool is_cut = !provably_le(stage.extents[loop.axis], kernel.granules[loop.axis]);
    const bool outermost = schedule.step_outside(loop.axis, position) == 0;
    if (kernel.stages.size() > 1 || (is_cut && outermost)) {
      return Objection{About::Kind, position, "is shared among workers, so it must stay a loop",
                       "split it, bind the outer loop and unroll the inner one"};
    }
  }
  return {};
}

Verdict test_vector(const Kernel& kernel, const Stage& stage, const Schedule& schedule) {
  if (schedule.loops().empty() || schedule.loops().back().kind != LoopKind::Vector) return {};
  const int position = static_cast<int>(schedule.loops().size()) - 1;
  const int axis = schedule.loops().back().axis;
  const int64_t lanes = schedule.step_outside(axis, position);
  const auto object = [&](std::string cause, std::string fix) {
    return Objection{About::Kind, position, std::move(cause), std::move(fix)};
  };
  if (lanes > kMostLanes || !std::has_single_bit(static_cast<uint64_t>(lanes))) {
    return object(cat("would be a vector of ", lanes, " lanes"),
                  cat("split by a power of two, up to ", kMostLanes));
  }
  if (axis >= stage.output_axes) {
    if (axis == stage.axes() - 1) return {};
    return object("is not over the last index of the reduction, so it cannot be vectorized",
                  "name that index last in the reduction");
  }
  const auto is_scattered = [&](const Store& store) {
    return stride_of(store.offset, axis) != Expr(1);
  };
  if (stage.extents[axis] != 1 && std::ranges::any_of(stage.stores, is_scattered)) {
    return object("cannot be vectorized: its results do not lie side by side",
                  "vectorize the last index of the result, or of the reduction");
  }
  // Packed weights are read a whole vector at a time, which must not pass the end of a panel.
  if (std::ranges::any_of(kernel.buffers, &Buffer::padded) && kernel.tile.columns % lanes != 0)
    return object("has vectors that straddle the panels of packed weights", "use fewer lanes");
  return {};
}

/// At most how many copies of its body the loops over one axis make, remainders included.
double copies_along(const Kernel& kernel, const Stage& stage, const Schedule& schedule, int axis) {
  const bool is_fixed = stage.extents[axis].is_const() && axis >= kernel.grid_axes();
  const int64_t extent = stage.extents[axis].as_int().value_or(kLongestStep);
  int64_t span = extent;
  double remainders = 1;
  for (const ScheduledLoop& loop : schedule.loops()) {
    if (loop.axis != axis) continue;
    if (loop.kind == LoopKind::Serial) {
      if (is_fixed && extent > loop.step && extent % loop.step != 0) ++remainders;
      span = std::min(span, loop.step);
      continue;
    }
    const bool vectorized =
        schedule.loops().back().kind == LoopKind::Vector && schedule.loops().back().axis == axis;
    const int64_t lanes = vectorized ? schedule.step_outside(axis, schedule.loops().size() - 1) : 1;
    const auto unrolled = static_cast<double>(std::max<int64_t>((span + lanes - 1) / lanes, 1));
    if (is_fixed) return unrolled * remainders;
    // A count that is known only at run time gets code for every shorter tile too.
    return vectorized ? unrolled + 1 : unrolled * (unrolled + 1) / 2;
  }
  return remainders;
}

Verdict test_size(const Kernel& kernel, const Stage& stage, const Schedule& schedule) {
  constexpr double kMostCopies = 4096;
  // A loop takes up to three variables, and the copy of an operand one for each axis.
  int variables = 1 + (schedule.staged_operands().empty() ? 0 : stage.axes());
  double copies = 1;
  for (int position = 0; position < std::ssize(schedule.loops()); ++position) {
    const ScheduledLoop& loop = schedule.loops()[position];
    if (loop.kind == LoopKind::Serial) variables += loop.step > 1 ? 3 : 1;
    if (variables >= kMaxVars - 2)
      return Objection{About::Step, position, "is nested too deeply", "split fewer loops"};
    if (loop.step == 1) copies *= copies_along(kernel, stage, schedule, loop.axis);
    if (copies > kMostCopies) {
      return Objection{About::Kind, position,
                       cat("takes the copies of the loop body past the limit of ", kMostCopies),
                       "unroll fewer or shorter loops"};
    }
  }
  return {};
}

Verdict test_accumulators(const Stage& stage, const Schedule& schedule) {
  constexpr int64_t kWidestRow = 2 * kMostLanes;
  const int rows = schedule.staged_axis();
  if (rows < 0) return {};
  const std::vector<ScheduledLoop>& loops = schedule.loops();
  const auto reduces = [&](const ScheduledLoop& loop) { return loop.axis >= stage.output_axes; };
  const size_t level = std::ranges::find_if(loops, reduces) - loops.begin();
  uint64_t tile_axes = 0;
  for (const ScheduledLoop& loop : std::span(loops).subspan(level)) {
    if (!reduces(loop)) tile_axes |= uint64_t{1} << loop.axis;
  }
  if (std::popcount(tile_axes) == 2 && rows < stage.output_axes && ((tile_axes >> rows) & 1) != 0) {
    const ScheduledLoop& last = loops.back();
    const int64_t outer = schedule.step_outside(last.axis, level);
    const int64_t width = outer > 0 ? outer : stage.extents[last.axis].as_int().value_or(INT64_MAX);
    if (last.kind == LoopKind::Vector && !reduces(last) && last.axis != rows && width <= kWidestRow)
      return {};
  }
  return Objection{About::Accumulators, -1, "only a tile of rows and columns can be staged",
                   cat("put two axes of the result inside the reduction: one unrolled, and one "
                       "vectorized and at most ",
                       kWidestRow, " long")};
}

Verdict test_operands(const Kernel& kernel, const Stage& stage, const Schedule& schedule) {
  constexpr double kMostStagedBytes = 1 << 16;
  for (const auto& [buffer, at] : schedule.staged_operands()) {
    const int position = schedule.position_of(at);
    if (position < 0 || buffer < 0 || buffer >= std::ssize(kernel.buffers) ||
        !kernel.buffers[buffer].is_parameter()) {
      return Objection{About::Operand, -1, "no such operand or loop", "stage an operand at a loop"};
    }
    if (schedule.loops()[position].kind != LoopKind::Serial) {
      return Objection{About::Operand, position, "is not a plain loop, so no copy can start it",
                       "stage the operand at a loop further out"};
    }
  }
  double bytes = 0;
  for (const OperandTile& tile : operand_tiles(stage, schedule)) {
    const int position = static_cast<int>(tile.level) - 1;
    double elements = 1;
    for (const OperandTile::Side& side : tile.sides) {
      if (side.length < 0) {
        return Objection{About::Operand, position,
                         cat("reads a tile whose size depends on ", stage.extents[side.axis]),
                         "split that axis, and stage the operand inside the outer loop"};
      }
      elements *= static_cast<double>(side.length);
    }
    bytes += elements * byte_size(tile.element.dtype());
    if (bytes > kMostStagedBytes) {
      return Objection{
          About::Operand, position,
          cat("takes the staged tiles to ", bytes, " bytes, past the limit of ", kMostStagedBytes),
          "stage the operand at a loop further in"};
    }
  }
  return {};
}

Verdict test_prefetch(const Stage& stage, const Schedule& schedule) {
  const Schedule::Prefetch& prefetch = schedule.prefetched();
  if (prefetch.buffer < 0) return {};
  if (stage.kind == StageKind::Contract && prefetch.distance > 0 && prefetch.shared_along >= 0 &&
      prefetch.shared_along < stage.output_axes &&
      std::ranges::count(loads_in(stage.term), prefetch.buffer, &Expr::id) > 0) {
    return {};
  }
  return Objection{About::Prefetch, -1, "only a factor of a contraction can be prefetched",
                   "name one, a distance, and an axis of the result"};
}

Verdict find_malformed_loop(const Stage& stage, const Schedule& schedule) {
  for (int position = 0; position < std::ssize(schedule.loops()); ++position) {
    if (Verdict verdict = test_loop(stage, schedule, position)) return verdict;
  }
  for (int axis = 0; axis < stage.axes(); ++axis) {
    if (schedule.position_of({axis, 1}) < 0)
      return Objection{About::Step, -1, cat("axis ", axis, " has no loop of step 1"), "add one"};
  }
  return {};
}

}  // namespace

void check_loops(const Stage& stage, const Schedule& schedule) {
  const Verdict objection = find_malformed_loop(stage, schedule);
  TW_ASSERT(!objection, "loop ", objection->loop, " of", schedule, ' ', objection->cause);
}

Verdict find_objection(const Kernel& kernel, const Stage& stage, const Schedule& schedule) {
  Verdict verdict = find_malformed_loop(stage, schedule);
  if (!verdict) verdict = test_grid(kernel, stage, schedule);
  if (!verdict) verdict = test_vector(kernel, stage, schedule);
  if (!verdict) verdict = test_size(kernel, stage, schedule);
  if (!verdict) verdict = test_accumulators(stage, schedule);
  if (!verdict) verdict = test_operands(kernel, stage, schedule);
  if (!verdict) verdict = test_prefetch(stage, schedule);
  return verdict;
}

}  // namespace tw
