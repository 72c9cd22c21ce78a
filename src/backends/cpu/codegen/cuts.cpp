#include "backends/cpu/codegen/cuts.h"

#include <algorithm>
#include <set>

#include "expr/index.h"
#include "expr/traverse.h"

namespace tw {
namespace {

/// The comparisons that the guards of a stage test.
std::vector<Expr> guard_comparisons(const Stage& stage) {
  std::vector<Expr> comparisons;
  for (const Expr root : stage.exprs()) {
    visit(root, [&](Expr expr) {
      if (expr.op() != Op::Guard) return expr.has_guard();
      visit(expr.arg(0), [&](Expr part) {
        if (!is_comparison(part.op())) return part.dtype() == DType::Bool && part.op() != Op::Load;
        if (part.arg(0).dtype() == DType::Index && !part.has_load()) comparisons.push_back(part);
        return false;
      });
      return true;
    });
  }
  return comparisons;
}

/// Adds the points at which `stride * axis + rest < bound` can change.
void add_cuts(Expr comparison, const Stage& stage, int axis, std::set<int64_t>& cuts) {
  constexpr int64_t kWidestBorder = 3;  // A 7x7 window's. Each position gets its own code.
  const int64_t stride = stride_of(comparison.arg(0), axis).value_or(0).as_int().value_or(0);
  if (stride <= 0) return;
  const Expr rest = comparison.arg(0) - var(axis, stage.extents[axis]) * stride;
  const uint64_t outputs = (uint64_t{1} << stage.output_axes) - 1;
  if (rest.vars() != 0 && (axis >= stage.output_axes || (rest.vars() & outputs) != 0)) return;
  const Bounds flip = bounds_of(ceil_div(comparison.arg(1) - rest, stride));
  if (!flip.lowest.defined() || !flip.lowest.is_const()) return;
  if (!flip.highest.defined() || !flip.highest.is_const()) return;
  const int64_t extent = stage.extents[axis].as_int().value_or(INT64_MAX);
  const int64_t first = std::clamp<int64_t>(*flip.lowest.as_int(), 0, extent);
  const int64_t last =
      std::clamp<int64_t>(*flip.highest.as_int() + (comparison.op() == Op::Eq ? 1 : 0), 0, extent);
  const int64_t step = last - first <= kWidestBorder ? 1 : last - first;
  for (int64_t cut = first; cut <= last; cut += step) {
    if (cut > 0 && cut < extent) cuts.insert(cut);
  }
}

}  // namespace

std::vector<std::vector<int64_t>> find_cuts(const Stage& stage, const Schedule& schedule,
                                            int first_axis) {
  constexpr size_t kMostCopies = 27;  // A guess: both borders and the interior of three axes.
  const std::vector<Expr> comparisons = guard_comparisons(stage);
  std::vector<std::vector<int64_t>> cuts(stage.axes());
  size_t copies = 1;
  for (int axis = stage.axes() - 1; axis >= first_axis; --axis) {
    const auto outermost = std::ranges::find(schedule.loops(), axis, &ScheduledLoop::axis);
    if (outermost->kind != LoopKind::Serial) continue;
    std::set<int64_t> points;
    for (const Expr comparison : comparisons) add_cuts(comparison, stage, axis, points);
    if (copies > 1 && copies * (points.size() + 1) > kMostCopies) continue;
    copies *= points.size() + 1;
    cuts[axis].assign(points.begin(), points.end());
  }
  return cuts;
}

}  // namespace tw
