#include "ops/linear_algebra.h"

#include "ops/elementwise.h"
#include "ops/shape.h"

namespace tw::ops {
namespace {

Value square_matrices(Value a) {
  expect_float(a, "the matrix");
  expect_min_rank(a, 2, "the matrix");
  a.builder().same_size(a.dim(-2), a.dim(-1), cat("the matrix ", a.type(), " is not square"));
  return cast(DType::F64, a);
}

Shape batch_of(Value matrices) { return sublist(matrices.shape(), 0, matrices.rank() - 2); }

}  // namespace

Value solve(Value a, Value b) {
  Builder& builder = a.builder();
  expect_same_dtype(a, b);
  expect_min_rank(b, 2, "the right-hand side");
  a = square_matrices(a);
  const Expr size = builder.same_size(a.dim(-1), b.dim(-2), "the two sides differ in rows");
  const Shape batch = broadcast_shapes(builder, batch_of(a), batch_of(b));
  const Value left = broadcast_to(a, joined(batch, {size, size}));
  const Value right = broadcast_to(cast(DType::F64, b), joined(batch, {size, b.dim(-1)}));
  return cast(b.dtype(),
              builder.add(LibraryCall{.function = "solve"}, {left, right}, {right.type()})[0]);
}

Value inverse(Value a) {
  expect_float(a, "the matrix");
  expect_min_rank(a, 2, "the matrix");
  return solve(a, a.builder().compute({a.dim(-1), a.dim(-1)}, [&](const Indices& i) {
    return cast(a.dtype(), eq(i[0], i[1]));
  }));
}

Value cholesky(Value a) {
  const Value wide = square_matrices(a);
  return cast(a.dtype(),
              a.builder().add(LibraryCall{.function = "cholesky"}, {wide}, {wide.type()})[0]);
}

LogDeterminant log_determinant(Value a) {
  const Value wide = square_matrices(a);
  const TensorType type = {DType::F64, batch_of(a)};
  const std::vector<Value> found =
      a.builder().add(LibraryCall{.function = "log_determinant"}, {wide}, {type, type});
  return {cast(a.dtype(), found[0]), cast(a.dtype(), found[1])};
}

Value determinant(Value a) {
  const LogDeterminant parts = log_determinant(square_matrices(a));
  return cast(a.dtype(), multiply(parts.sign, unary(Op::Exp, parts.log_magnitude)));
}

}  // namespace tw::ops
