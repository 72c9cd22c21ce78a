#include "kernel/axes.h"

#include <algorithm>

#include "base/error.h"
#include "expr/index.h"
#include "expr/polynomial.h"
#include "expr/traverse.h"

namespace tw {
namespace {

constexpr int kMostAxesToSplit = 12;  ///< A guess, which keeps loop nests shallow.

/// Whether `test` holds for every whole sum of type Index in `root`.
bool all_sums(Expr root, FunctionRef<bool(Expr)> test) {
  bool holds = true;
  visit(root, [&](Expr expr) {
    if (!holds || expr.vars() == 0) return false;
    if (expr.dtype() != DType::Index) return true;
    holds = test(expr);
    const Polynomial sum(expr);
    for (const Term& term : sum.terms()) {
      for (const Expr atom : term.atoms) {
        for (const Expr operand : atom.args()) holds = holds && all_sums(operand, test);
      }
    }
    return false;
  });
  return holds;
}

/// What multiplies `variable` itself in a sum, leaving aside its uses inside other atoms.
Expr direct_coefficient(Expr sum, Expr variable) {
  return Polynomial(sum).extract_multiples(Polynomial(variable)).to_expr();
}

/// A constant that some subscript divides `axis` by, and that divides its extent.
std::optional<int64_t> divisor_of(const Stage& stage, int axis) {
  std::optional<int64_t> divisor;
  for (const Expr root : stage.exprs()) {
    visit(root, [&](Expr expr) {
      const bool divides =
          expr.dtype() == DType::Index && (expr.op() == Op::Div || expr.op() == Op::Mod);
      if (divides && expr.arg(0).op() == Op::Var && expr.arg(0).id() == axis) {
        const int64_t k = expr.arg(1).as_int().value_or(0);
        if (k > 1 && stage.extents[axis] != k && exact_quotient(stage.extents[axis], k))
          divisor = k;
      }
      return !divisor && expr.uses_var(axis);
    });
  }
  return divisor;
}

}  // namespace

void split_axis(Stage& stage, int axis, int64_t inner) {
  stage.extents[axis] = exact_quotient(stage.extents[axis], inner).value();
  stage.extents.insert(stage.extents.begin() + axis + 1, inner);
  if (axis < stage.output_axes) ++stage.output_axes;
  Indices old_axes = vars_over(stage.extents);
  old_axes[axis] = old_axes[axis] * inner + old_axes[axis + 1];
  old_axes.erase(old_axes.begin() + axis + 1);
  stage.change_exprs([&](Expr expr) { return substitute(expr, old_axes); });
}

void fuse_axes(Stage& stage, int axis) {
  TW_ASSERT(axis + 1 < stage.axes() && axis + 1 != stage.output_axes);
  const Expr inner = stage.extents[axis + 1];
  stage.extents[axis] = stage.extents[axis] * inner;
  stage.extents.erase(stage.extents.begin() + axis + 1);
  if (axis < stage.output_axes) --stage.output_axes;
  Indices old_axes = vars_over(stage.extents);
  const Expr fused = old_axes[axis];
  old_axes[axis] = fused / inner;
  old_axes.insert(old_axes.begin() + axis + 1, fused % inner);
  stage.change_exprs([&](Expr expr) { return substitute(expr, old_axes); });
}

bool fuse_is_free(const Stage& stage, int axis, std::span<const Expr> exprs) {
  const Expr outer = var(axis, stage.extents[axis]);
  const Expr inner = var(axis + 1, stage.extents[axis + 1]);
  return std::ranges::all_of(exprs, [&](Expr root) {
    return all_sums(root, [&](Expr sum) {
      return direct_coefficient(sum, outer) ==
             direct_coefficient(sum, inner) * stage.extents[axis + 1];
    });
  });
}

void split_divided_axes(Stage& stage, int first, bool spare_last_output_axis, bool spare_terms) {
  for (int axis = first; axis < stage.axes() && stage.axes() < kMostAxesToSplit;) {
    const bool spared = (spare_last_output_axis && axis == stage.output_axes - 1) ||
                        (spare_terms && axis >= stage.output_axes);
    if (const auto divisor = spared ? std::nullopt : divisor_of(stage, axis)) {
      split_axis(stage, axis, *divisor);
    } else {
      ++axis;
    }
  }
}

bool is_contiguous(std::span<const Expr> exprs, int axis) {
  return std::ranges::all_of(exprs, [&](Expr root) {
    return std::ranges::all_of(loads_in(root), [&](Expr read) {
      const std::optional<Expr> stride = stride_of(read.arg(0), axis);
      return stride && is_zero_or_one(*stride);
    });
  });
}

}  // namespace tw
