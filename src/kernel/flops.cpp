#include "kernel/flops.h"

#include <algorithm>
#include <unordered_set>

#include "expr/index.h"

namespace tw {
namespace {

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

Expr kernel_flops(const Kernel& kernel) {
  Expr total = 0;
  for (const Stage& whole : kernel.stages) {
    const Stage stage = usual_case(whole);
    std::unordered_set<Expr> counted;
    if (stage.kind != StageKind::Map) {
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
