#include "kernel/contraction.h"

#include "expr/index.h"

namespace tw {

Contraction::Contraction(const Stage& stage)
    : GemmTerm(as_gemm_term(stage.term).value()), accumulator(stage.term.dtype()) {
  for (int axis = 0; axis < stage.axes(); ++axis) {
    const Role role = axis >= stage.output_axes ? kK
                      : !b.value.uses_var(axis) ? kM
                      : a.load.uses_var(axis)   ? kBatch
                                                : kN;
    roles_.push_back(role);
    axes_[role].push_back(axis);
    extents_[role].push_back(stage.extents[axis]);
  }
}

Expr Contraction::size(Role role) const { return product(extents_[role]); }

Indices Contraction::point(const std::array<Expr, 4>& positions) const {
  Indices variables(kMaxVars);
  for (size_t role = 0; role < positions.size(); ++role) {
    const Indices indices = delinearize(positions[role], extents_[role]);
    for (size_t i = 0; i < indices.size(); ++i) variables[axes_[role][i]] = indices[i];
  }
  return variables;
}

}  // namespace tw
