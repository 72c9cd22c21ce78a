#include "ops/search.h"

#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/shape.h"

namespace tw::ops {

Ranked top_k(Value x, Expr k, int64_t axis, bool greatest) {
  Builder& builder = x.builder();
  expect_number(x, "the input");
  const int along = axis_of(x, axis);
  builder.require(le(0, k) & le(k, x.dim(along)),
                  cat("cannot take ", k, " elements from axis ", along, " of ", x.type()));
  const LibraryCall call = {.function = "top_k", .ints = {along, greatest ? 1 : 0}};
  const Shape shape = replaced(x.shape(), along, k);
  const std::vector<Value> best = builder.add(call, {x, from_size(builder, DType::I64, k)},
                                              {{DType::I64, shape}, {x.dtype(), shape}});
  return {best[1], best[0]};
}

Distinct unique(Value x, int64_t axis, bool sorted) {
  Builder& builder = x.builder();
  if (x.dtype() != DType::Bool && x.dtype() != DType::String) expect_number(x, "the input");
  const int along = axis_of(x, axis);
  const TensorType per_value = {DType::I64, {builder.fresh_symbol()}};
  const LibraryCall call = {.function = "unique", .ints = {sorted ? 1 : 0}};
  const std::vector<Value> found = builder.add(
      call, {move_axis(x, along, 0)}, {per_value, {DType::I64, {x.dim(along)}}, per_value});
  return {gather(x, found[0], along, NegativeIndices::Refuse), found[0], found[1], found[2]};
}

Value equal(Value a, Value b) {
  if (a.dtype() != DType::String) return binary(Op::Eq, a, b);
  expect_same_dtype(a, b);
  const Shape shape = broadcast_shapes(a.builder(), a.shape(), b.shape());
  return a.builder().add(LibraryCall{.function = "strings_equal"},
                         {broadcast_to(a, shape), broadcast_to(b, shape)},
                         {{DType::Bool, shape}})[0];
}

Value nonzero(Value x) {
  const TensorType type = {DType::I64, {x.builder().fresh_symbol(), x.rank()}};
  return x.builder().add(LibraryCall{.function = "nonzero"}, {cast(DType::Bool, x)}, {type})[0];
}

Value compress(Value x, Value mask, int64_t axis) {
  expect_rank(mask, 1, "the mask");
  return gather(x, squeeze(nonzero(mask), {1}), axis, NegativeIndices::Refuse);
}

}  // namespace tw::ops
