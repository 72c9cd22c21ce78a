#include "ops/quantization.h"

#include "ops/elementwise.h"
#include "ops/reduction.h"

namespace tw::ops {

Expr packed_field(Value bytes, const Indices& row, Expr position, int bits, bool is_signed) {
  expect_dtype(bytes, DType::U8, "packed data");
  const int per_byte = 8 / bits;
  Expr field = cast(DType::I32, bytes(joined(row, {position / per_byte})));
  if (per_byte > 1) {
    const Expr shift = cast(DType::I32, position % per_byte * bits);
    field = binary(Op::Shr, field, shift) & ((1 << bits) - 1);
  }
  const int sign_bit = 1 << (bits - 1);
  return is_signed ? (field ^ sign_bit) - sign_bit : field;
}

Value unpack_fields(Value bytes, Expr count, int bits, bool is_signed) {
  const int last = axis_of(bytes, -1);
  return bytes.builder().compute(replaced(bytes.shape(), last, count), [&](const Indices& i) {
    return packed_field(bytes, sublist(i, 0, last), i[last], bits, is_signed);
  });
}

Value round_and_saturate(Value x, Value zero_point) {
  const DType dtype = zero_point.dtype();
  if (!is_integer(dtype) || byte_size(dtype) > 2) {
    x.builder().fail(cat("quantising to ", dtype, " is not supported"),
                     "use 8- or 16-bit integers");
  }
  const auto real = [&](Scalar bound) {
    return constant(DType::F32, static_cast<double>(bound.as_int()));
  };
  return map({x, zero_point}, [&](std::span<const Expr> v) {
    const Expr level = cast(DType::F32, unary(Op::Round, v[0])) + cast(DType::F32, v[1]);
    return cast(dtype, clamp(level, real(lowest(dtype)), real(highest(dtype))));
  });
}

Value centered(Value x, Value zero_point) {
  expect_integer(x, "a quantised tensor");
  if (!zero_point.defined()) return cast(DType::I32, x);
  return map(x, zero_point,
             [](Expr a, Expr b) { return cast(DType::I32, a) - cast(DType::I32, b); });
}

Value times_scale(Value levels, Value scale) {
  expect_float(scale, "a scale");
  return multiply(cast(DType::F32, levels), cast(DType::F32, scale));
}

Quantized quantize_dynamically(Value x) {
  expect_dtype(x, DType::F32, "the input");
  const auto extreme = [&](Reducer reducer) {
    // Rows first, so that workers can share them.
    const Value rows = x.rank() > 1 ? reduce(reducer, x, {-1}, false) : x;
    return map(reduce(reducer, rows, all_axes(rows.rank()), false),
               [&](Expr v) { return binary(combiner_of(reducer), v, 0.0); });
  };
  const Value low = extreme(Reducer::Min);
  const Value scale = map(low, extreme(Reducer::Max), [](Expr a, Expr b) {
    return select(eq(a, b), constant(DType::F32, 1), (b - a) / 255.0);
  });
  const Value zero_point =
      round_and_saturate(divide(unary(Op::Neg, low), scale), scalar(x.builder(), DType::U8, 0));
  return {round_and_saturate(divide(x, scale), zero_point), scale, zero_point};
}

Value round_blocks_to_int8(Value x, int64_t block) {
  Builder& builder = x.builder();
  const int last = axis_of(x, -1);
  const auto block_of = [&](const Indices& i) { return replaced(i, last, i[last] / block); };
  const Value largest = builder.reduce(Reducer::Max, block_of(x.shape()), {block},
                                       [&](const Indices& i, const Indices& k) {
                                         return abs(x(replaced(i, last, i[last] * block + k[0])));
                                       });
  const Value scales = map(largest, [](Expr m) { return m / 127.0; });
  const Value inverses =
      map(largest, [](Expr m) { return select(eq(m, 0), zero_of(DType::F32), 127.0 / m); });
  const Value levels = builder.compute(x.shape(), [&](const Indices& i) {
    // The inverse for a tiny block overflows.
    return cast(DType::I8, clamp(unary(Op::Round, x(i) * inverses(block_of(i))), -127.0, 127.0));
  });
  return builder.compute(x.shape(), [&](const Indices& i) {
    return cast(DType::F32, cast(DType::I32, levels(i))) * scales(block_of(i));
  });
}

}  // namespace tw::ops
