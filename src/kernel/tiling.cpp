#include "kernel/tiling.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/access.h"
#include "kernel/axes.h"
#include "kernel/choose_dots.h"
#include "kernel/contraction.h"

namespace tw {
namespace {

// These thresholds are guesses.

/// A row of constant length needs no masks. From this length on, that is worth a loop of its own.
constexpr int64_t kLongEnoughRow = 16;
/// The least work, as `work_per_point` counts it, that is worth a point of the grid.
constexpr int64_t kWorkPerRow = 8192;
constexpr int64_t kColumnGranule = 128;
/// Fusing an image's axes into one M costs divisions. Rows this long fill micro-kernels without it.
constexpr int64_t kLongRow = 48;
constexpr int64_t kMostFormulas = 8;
constexpr int64_t kSoftmaxWork = 24;  ///< For each score, besides its two products.

/// Symbolic sizes are taken to be large.
bool at_least(Expr size, int64_t bound) { return size.as_int().value_or(bound) >= bound; }

void fuse_free_reductions(Stage& stage) {
  if (stage.block_scale.defined()) return;
  for (int axis = stage.axes() - 2; axis >= stage.output_axes; --axis) {
    if (fuse_is_free(stage, axis, {&stage.term, 1})) fuse_axes(stage, axis);
  }
}

/// Fuses neighbouring axes from `first` on where that costs nothing.
void fuse_free_axes(Stage& stage, int first) {
  fuse_free_reductions(stage);
  for (int axis = stage.output_axes - 2; axis >= first; --axis) {
    const bool innermost = axis == stage.output_axes - 2;
    const Expr length = stage.extents[axis + 1];
    const bool makes_dynamic = length.is_const() && (axis == 0 || !stage.extents[axis].is_const());
    if (innermost && makes_dynamic && at_least(length, kLongEnoughRow)) continue;
    if (fuse_is_free(stage, axis, stage.exprs())) fuse_axes(stage, axis);
  }
}

void choose_map_grid(Kernel& kernel) {
  const Stage stage = usual_case(kernel.stages[0]);
  const std::span<const Expr> outputs = std::span(stage.extents).first(stage.output_axes);
  const Expr work = work_per_point(stage);
  const auto worth_cutting = [&](size_t axis) {
    return at_least(product(outputs.subspan(axis)) * work, kWorkPerRow);
  };

  // The last axis is for vectors and, in a reduction, the one before it is for unrolling.
  const int reserved = stage.kind == StageKind::Reduce && outputs.size() > 2 ? 2 : 1;
  int rows = std::min(stage.output_axes, 1);
  while (rows < stage.output_axes - reserved && worth_cutting(rows) &&
         !is_formula_axis(stage, rows))
    ++rows;
  kernel.row_axes = rows;
  kernel.granules.assign(rows, 1);
  const bool one_axis_left = rows == stage.output_axes - 1;
  if (one_axis_left && worth_cutting(rows) && at_least(outputs.back(), 8 * kColumnGranule)) {
    kernel.granules.push_back(kColumnGranule);
  }
}

/// Fuses the last run of M axes into one, and returns it, or -1 if there is no M.
int fuse_row_axes(Stage& stage) {
  const auto is_m = [&](int axis) { return Contraction(stage).role_of(axis) == Contraction::kM; };
  int axis = stage.output_axes - 2;
  while (axis >= 0 && !is_m(axis)) --axis;
  for (; axis > 0 && is_m(axis - 1); --axis) {
    const bool is_long = stage.extents[axis].as_int().value_or(0) >= kLongRow;
    if (is_long && !fuse_is_free(stage, axis - 1, stage.exprs())) break;
    fuse_axes(stage, axis - 1);
  }
  return axis;
}

/// How many of the last output axes can be fused into one N, if B is packed.
int count_column_axes(const Stage& stage) {
  std::vector<Expr> others = stage.exprs();
  const Contraction gemm(stage);
  others.erase(others.begin());
  for (const Expr read : loads_in(stage.term)) {
    if (read != gemm.b.load) others.push_back(read);
  }
  int first = stage.output_axes - 1;
  while (first > 0 && gemm.role_of(first - 1) != Contraction::kM &&
         fuse_is_free(stage, first - 1, others))
    --first;
  return stage.output_axes - first;
}

std::optional<Packing> tile_contraction(Kernel& kernel, MicroKernelChooser choose_micro_kernel,
                                        DotSet dots) {
  Stage& stage = kernel.stages[0];
  // Packing undoes the divisions of bit fields, and a block must stay one axis.
  const Contraction gemm(stage);
  split_divided_axes(stage, 0, true, gemm.b.is_field() || gemm.scale.defined());
  const int row_axis = fuse_row_axes(stage);
  const int column_axes = count_column_axes(stage);
  const std::span<const Expr> outputs = std::span(stage.extents).first(stage.output_axes);
  const Expr columns = product(outputs.last(column_axes));
  choose_dots(kernel, dots, row_axis, columns);
  kernel.tile = choose_micro_kernel(stage, row_axis, columns);
  std::optional<Packing> packing = read_packed(kernel, column_axes);
  if (packing) {
    for (int i = 1; i < column_axes; ++i) fuse_axes(stage, stage.output_axes - 2);
  } else {
    stage.dot = stage.matrix = nullptr;
    kernel.tile = choose_micro_kernel(stage, row_axis, outputs.back());
  }
  fuse_free_reductions(stage);
  kernel.row_axes = row_axis + 1;
  kernel.granules.assign(stage.output_axes, 1);
  kernel.granules.back() = kernel.tile.columns;
  return packing;
}

/// Leaves out what is in `counted`, since a shared part is computed once.
int64_t flops_in(Expr expr, std::unordered_set<Expr>& counted) {
  if (expr.op() == Op::Load || !counted.insert(expr).second) return 0;
  if (expr.op() == Op::Guard) {
    const int64_t first_arm = flops_in(expr.arg(1), counted);
    return std::max(first_arm, flops_in(expr.arg(2), counted));
  }
  int64_t flops = 0;
  if (is_float(expr.dtype())) {
    if (is_unary(expr.op()) || is_binary(expr.op())) flops = 1;
    if (expr.op() == Op::Fma) flops = 2;
  }
  for (const Expr arg : expr.args()) flops += flops_in(arg, counted);
  return flops;
}

}  // namespace

TiledKernel tile_kernel(Kernel kernel, MicroKernelChooser choose_micro_kernel, DotSet dots) {
  std::optional<Packing> packing;
  if (kernel.stages[0].kind == StageKind::Contract) {
    packing = tile_contraction(kernel, choose_micro_kernel, dots);
  } else {
    for (Stage& stage : kernel.stages) {
      split_divided_axes(stage, kernel.grid_axes(), false);
      fuse_free_axes(stage, kernel.grid_axes());
    }
    if (kernel.stages.size() == 1) choose_map_grid(kernel);
  }
  return {std::move(kernel), std::move(packing)};
}

bool is_formula_axis(const Stage& stage, int axis) {
  if (stage.kind != StageKind::Map || axis == 0 || axis >= stage.output_axes - 1) return false;
  if (at_least(stage.extents[axis], kMostFormulas + 1)) return false;
  bool is_picked = false;
  bool moves_reads = false;
  visit(stage.stores[0].value, [&](Expr part) {
    if (part.op() != Op::Guard) return part.has_guard();
    is_picked |= ((guarded_vars(part) >> axis) & 1) != 0;
    moves_reads |=
        std::ranges::any_of(loads_in(part), [&](Expr read) { return read.uses_var(axis); });
    return false;
  });
  return is_picked && !moves_reads;
}

Expr work_per_point(const Stage& stage) {
  if (find_shortcut(stage)) return work_per_point(usual_case(stage));
  if (stage.kind == StageKind::Softmax) {
    const Expr columns = stage.extents[stage.output_axes - 1];
    return stage.extents[stage.output_axes] *
           ceil_div(stage.extents.back() + columns + kSoftmaxWork, columns);
  }
  // Of a guard's arms only one runs, so a sample point stands for the whole.
  const auto cost = [&](Expr expr) {
    if (expr.has_guard()) {
      Indices middle;
      for (const Expr extent : stage.extents) middle.push_back(extent / 2);
      expr = transform(
          expr, [](Expr part) { return part.has_guard(); },
          [&](Expr part) {
            if (part.op() != Op::Guard) return part;
            return part.arg(substitute(part.arg(0), middle) == boolean(false) ? 2 : 1);
          });
    }
    return arithmetic_cost(expr) + static_cast<int>(loads_in(expr).size());
  };
  Expr work = 0;
  for (const Store& store : stage.stores) work = work + cost(store.value) + 1;
  if (stage.kind == StageKind::Map) return work;
  const Expr terms = stage.terms();
  if (const DotInstruction* dot = stage.matrix != nullptr ? stage.matrix : stage.dot;
      stage.dot != nullptr)
    return work + ceil_div(terms * dot->interleave, std::lround(dot->speed));
  return work + terms * (stage.kind == StageKind::Contract ? 1 : std::max(cost(stage.term) - 1, 1));
}

Expr kernel_flops(const Kernel& kernel) {
  Expr total = 0;
  for (const Stage& whole : kernel.stages) {
    const Stage stage = usual_case(whole);
    std::unordered_set<Expr> counted;
    if (stage.kind == StageKind::Softmax) {
      const Expr columns = stage.extents[stage.output_axes - 1];
      const Expr scores = stage.points() / columns * stage.extents[stage.output_axes];
      total = total +
              scores * (2 * (stage.extents.back() + columns) + flops_in(stage.score, counted) + 3);
    } else if (stage.kind == StageKind::Contract) {
      total =
          total + product(stage.extents) * 2 * (stage.dot != nullptr ? stage.dot->interleave : 1);
    } else if (stage.kind != StageKind::Map) {
      const int64_t combining = is_float(stage.term.dtype()) ? 1 : 0;
      total = total + product(stage.extents) * (flops_in(stage.term, counted) + combining);
    }
    int64_t storing = 0;
    for (const Store& store : stage.stores) storing += flops_in(store.value, counted);
    total = total + stage.points() * storing;
  }
  return total;
}

}  // namespace tw
