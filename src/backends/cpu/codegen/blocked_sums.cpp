#include "backends/cpu/codegen/blocked_sums.h"

#include <algorithm>

#include "expr/index.h"

namespace tw {
namespace {

/// The terms that one accumulator takes in a block. A sum of up to twice as many is left whole.
/// Both are guesses; a GEMM's is the K-block of the usual libraries.
constexpr int64_t kGemmBlock = 256;
constexpr int64_t kReductionBlock = 32;

/// A multiple of `unit` near `wanted`. One that divides `extent` needs no code for a last block.
int64_t block_step(Expr extent, int64_t wanted, int64_t unit) {
  for (int64_t step = wanted; extent.is_const() && 2 * step >= wanted && step > unit;
       step -= unit) {
    if (*extent.as_int() % step == 0) return step;
  }
  return wanted;
}

/// Converting a micro-kernel's sums to float64 is slow, and gains little unless blocks are many.
DType type_of_totals(const Stage& stage) {
  const Expr terms = stage.terms();
  const bool has_many_blocks = terms.as_int().value_or(0) > kDeepestFloatTotals;
  return stage.kind == StageKind::Contract && !has_many_blocks ? DType::F32 : DType::F64;
}

}  // namespace

Schedule with_blocked_sum(const Stage& stage, const Schedule& schedule) {
  if (stage.block_scale.defined())
    return Schedule(schedule).sum_in_blocks({stage.axes() - 2, 1}, DType::F32);
  if (stage.reducer != Reducer::Sum || stage.term.dtype() != DType::F32) return schedule;
  const bool is_gemm = stage.kind == StageKind::Contract;
  const int64_t block = is_gemm ? kGemmBlock : kReductionBlock;
  const std::vector<ScheduledLoop>& loops = schedule.loops();
  int64_t inner_terms = 1;
  for (int axis = stage.axes() - 1; axis >= stage.output_axes; --axis) {
    const bool is_vector = loops.back().axis == axis && loops.back().kind == LoopKind::Vector;
    const int64_t lanes = is_vector ? schedule.step_outside(axis, loops.size() - 1) : 1;
    const Expr extent = stage.extents[axis];
    const std::optional<int64_t> terms = ceil_div(extent, lanes).as_int();
    if (terms && *terms <= 2 * block / inner_terms) {
      inner_terms *= std::max<int64_t>(*terms, 1);
      continue;
    }
    const int64_t unit = is_gemm && axis == stage.axes() - 1 ? kMostUnrolledSteps : lanes;
    const int64_t step =
        block_step(extent, std::max<int64_t>(block / inner_terms, 1) * lanes, unit);
    Schedule blocked = schedule;
    if (step > 1) blocked.split_outermost(axis, step);
    return blocked.sum_in_blocks({axis, step}, type_of_totals(stage));
  }
  return schedule;
}

}  // namespace tw
