#pragma once

#include "graph/builder.h"
#include "ops/elementwise.h"

namespace tw::ops {

/// The type that sums of `dtype` are carried out in: float32 for the 16-bit floats.
[[nodiscard]] constexpr DType working_type(DType dtype) {
  return dtype == DType::F16 || dtype == DType::BF16 ? DType::F32 : dtype;
}

/// Adds no node unless `x` holds 16-bit floats.
[[nodiscard]] inline Value in_working_type(Value x) { return cast(working_type(x.dtype()), x); }

/// Fails unless `a` and `b` hold real numbers of one type.
inline void check_factors(Value a, Value b) {
  if (a.dtype() == b.dtype() && (is_float(a.dtype()) || is_integer(a.dtype()))) return;
  a.builder().reject(cat("cannot multiply ", a.type(), " by ", b.type()),
                     "cast both operands to one real number type");
}

/// Fails unless `x` holds floating-point numbers.
inline void check_floating(Value x) {
  if (is_float(x.dtype())) return;
  x.builder().reject(cat("needs floating-point numbers, but got ", x.type()),
                     "cast the operand to float32");
}

}  // namespace tw::ops
