// Special functions and linear algebra.

#include "import/tensorflow/operators/families.h"
#include "ops/elementwise.h"
#include "ops/linear_algebra.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::tf {
namespace {

Value special(OpContext& op, const char* name, int arguments = 1) {
  std::vector<Value> operands(arguments);
  for (int k = 0; k < arguments; ++k) operands[k] = op.input(k);
  return ops::special_function(name, operands);
}

Value unscaled_bessel(OpContext& op, const char* name) {
  return ops::map(special(op, name), op.input(0),
                  [](Expr scaled, Expr x) { return scaled * exp(abs(x)); });
}

Value adjoint_if_asked(OpContext& op, Value matrix) {
  return op.bool_attr("adjoint", false) ? ops::move_axis(matrix, -1, -2) : matrix;
}

Value matrix_solve(OpContext& op) {
  return ops::solve(adjoint_if_asked(op, op.input(0)), op.input(1));
}

Value triangular_solve(OpContext& op) {
  const bool lower = op.bool_attr("lower", true);
  const Value triangle = lower ? ops::band(op.input(0), {}, 0) : ops::band(op.input(0), 0, {});
  return ops::solve(adjoint_if_asked(op, triangle), op.input(1));
}

void log_matrix_determinant(OpContext& op) {
  const ops::LogDeterminant parts = ops::log_determinant(op.input(0));
  op.set_outputs({parts.sign, parts.log_magnitude});
}

}  // namespace

void add_scientific_operators(Registry& registry) {
  static constexpr auto kRows = std::to_array<Simple>({
      {"BesselI0", [](OpContext& op) { return unscaled_bessel(op, "scaled_bessel_i0"); }},
      {"BesselI0e", [](OpContext& op) { return special(op, "scaled_bessel_i0"); }},
      {"BesselI1", [](OpContext& op) { return unscaled_bessel(op, "scaled_bessel_i1"); }},
      {"BesselI1e", [](OpContext& op) { return special(op, "scaled_bessel_i1"); }},
      {"Betainc", [](OpContext& op) { return special(op, "incomplete_beta", 3); }},
      {"Cholesky", [](OpContext& op) { return ops::cholesky(op.input(0)); }},
      {"Digamma", [](OpContext& op) { return special(op, "digamma"); }},
      {"Erfinv", [](OpContext& op) { return special(op, "inverse_erf"); }},
      {"Igamma", [](OpContext& op) { return special(op, "lower_gamma", 2); }},
      {"Igammac", [](OpContext& op) { return special(op, "upper_gamma", 2); }},
      {"MatrixDeterminant", [](OpContext& op) { return ops::determinant(op.input(0)); }},
      {"MatrixInverse",
       [](OpContext& op) { return ops::inverse(adjoint_if_asked(op, op.input(0))); }},
      {"MatrixSolve", matrix_solve},
      {"MatrixTriangularSolve", triangular_solve},
      {"Ndtri", [](OpContext& op) { return special(op, "normal_quantile"); }},
      {"Polygamma", [](OpContext& op) { return special(op, "polygamma", 2); }},
      {"Zeta", [](OpContext& op) { return special(op, "hurwitz_zeta", 2); }},
  });
  add_rows(registry, kRows);
  registry.add("LogMatrixDeterminant", log_matrix_determinant, {"sign", "log_abs_determinant"});
}

}  // namespace tw::tf
