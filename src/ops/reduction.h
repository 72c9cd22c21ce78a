#pragma once

#include "ops/arguments.h"

namespace tw::ops {

/// Reduces exactly the axes named, so none for an empty list; see `all_axes`.
/// Sums and products of 16-bit floats are accumulated in F32.
[[nodiscard]] Value reduce(Reducer reducer, Value x, const Axes& axes, bool keep_dims);
/// The mean of integers is truncated. That of no floats is NaN.
[[nodiscard]] Value mean(Value x, const Axes& axes, bool keep_dims);
[[nodiscard]] Value log_sum_exp(Value x, const Axes& axes, bool keep_dims);

struct ArgOptions {
  bool keep_dims = false;
  bool last_of_ties = false;
  /// Whether NaN beats every number, as in NumPy, or loses to every number.
  bool nan_wins = true;
  DType dtype = DType::I64;
};

/// The position of the greatest (Reducer::Max) or least (Reducer::Min) element.
[[nodiscard]] Value arg_extreme(Reducer reducer, Value x, int64_t axis, const ArgOptions& options);

/// Over all of `axes` together.
[[nodiscard]] Value softmax(Value x, const Axes& axes);
[[nodiscard]] Value log_softmax(Value x, const Axes& axes);

/// Running sums or products. With `exclusive`, an element is not part of its own result.
[[nodiscard]] Value cumulative(Reducer reducer, Value x, int64_t axis, bool exclusive,
                               bool reverse);
[[nodiscard]] Value cumulative_log_sum_exp(Value x, int64_t axis, bool exclusive, bool reverse);

}  // namespace tw::ops
