#pragma once

#include <string_view>

#include "ops/arguments.h"

namespace tw::ops {

// Operators on strings and vocabularies.

/// A tensor of rank 0.
[[nodiscard]] Value string_scalar(Builder& builder, std::string_view text);

/// A library call that gives one element of type `result` for each of `x`.
[[nodiscard]] Value call_on_each(const LibraryCall& call, Value x, DType result);

/// Joins the strings along the last axis, which is dropped.
[[nodiscard]] Value join_last_axis(Value parts, const std::string& separator);

/// Refuses a regular expression that RE2 does not take.
void expect_pattern(const Builder& builder, std::string_view expression);

// `pattern` and `rewrite` are strings of one element.

[[nodiscard]] Value matches_pattern(Value x, Value pattern);
[[nodiscard]] Value replace_pattern(Value x, Value pattern, Value rewrite, bool every_match);

/// The I64 position of each query among `keys`, or -1. Of equal keys the first counts.
/// Both are strings, integers or floats, among which NaN equals NaN.
[[nodiscard]] Value find_keys(const Tensor& keys, Value queries);

}  // namespace tw::ops
