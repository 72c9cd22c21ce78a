#include "ops/complex.h"

#include "ops/elementwise.h"
#include "ops/precision.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::ops {
namespace {

void expect_pairs(Value pairs) {
  expect_float(pairs, "each part of a complex number");
  expect_min_rank(pairs, 1, "the input");
  pairs.builder().require(eq(pairs.dim(-1), 2), cat(pairs.type(), " does not end in pairs"));
}

}  // namespace

Value to_pairs(Value z) {
  if (z.dtype() == DType::C64) return bitcast(DType::F32, z);
  expect_dtype(z, DType::C128, "a complex argument");
  const TensorType type = {DType::F64, joined(z.shape(), {2})};
  return z.builder().add(LibraryCall{.function = "complex_parts"}, {z}, {type})[0];
}

Value from_pairs(Value pairs) {
  expect_pairs(pairs);
  if (pairs.dtype() != DType::F64) return bitcast(DType::C64, in_working_type(pairs));
  const TensorType type = {DType::C128, erased(pairs.shape(), pairs.rank() - 1)};
  return pairs.builder().add(LibraryCall{.function = "complex_parts"}, {pairs}, {type})[0];
}

ComplexParts parts_of(Value z) {
  const Value pairs = to_pairs(z);
  return {take(pairs, -1, 0), take(pairs, -1, 1)};
}

Value from_parts(const ComplexParts& parts) {
  const Shape shape =
      broadcast_shapes(parts.real.builder(), parts.real.shape(), parts.imaginary.shape());
  return from_pairs(
      stack({broadcast_to(parts.real, shape), broadcast_to(parts.imaginary, shape)}, -1));
}

Value conjugate_pairs(Value pairs) {
  expect_pairs(pairs);
  return pairs.builder().compute(pairs.shape(), [&](const Indices& i) {
    return select(eq(i.back(), 0), pairs(i), -pairs(i));
  });
}

Value fourier(Value pairs, int64_t axis, bool inverse) {
  expect_pairs(pairs);
  const int along = normalize_axis(pairs.builder(), axis, pairs.rank() - 1);
  const Value rows = move_axis(in_working_type(pairs), along, -2);
  const LibraryCall call = {.function = "fourier", .ints = {inverse ? 1 : 0}};
  const Value transformed = pairs.builder().add(call, {rows}, {rows.type()})[0];
  return cast(pairs.dtype(), move_axis(transformed, -2, along));
}

Value full_spectrum(Value pairs, int64_t axis, Expr length) {
  expect_pairs(pairs);
  Builder& builder = pairs.builder();
  const int along = normalize_axis(builder, axis, pairs.rank() - 1);
  expect_sizes(builder, {length});
  builder.require(lt(length / 2, pairs.dim(along)),
                  cat(pairs.dim(along), " terms are too few for a signal of length ", length));
  return builder.compute(replaced(pairs.shape(), along, length), [&](const Indices& i) {
    const Expr term = pairs(replaced(i, along, min(i[along], length - i[along])));
    return select(eq(i.back(), 1) & gt(i[along], length / 2), -term, term);
  });
}

}  // namespace tw::ops
