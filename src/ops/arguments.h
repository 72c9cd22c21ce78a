#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "graph/builder.h"

/// Operators, each defined once as tensor expressions. No file format is known here.
///
/// An operator adds nodes to its arguments' builder, and blames bad arguments on the builder's
/// current origin. A negative axis counts from the end. One with nothing to do returns its
/// argument.
namespace tw::ops {

/// Axes as model files give them.
using Axes = std::vector<int64_t>;

/// Blames the model for arguments that the current operator cannot take.
[[noreturn]] void reject(const Builder& builder, const std::string& cause);

/// `axis` in [0, rank).
[[nodiscard]] int normalize_axis(const Builder& builder, int64_t axis, int rank);
[[nodiscard]] int axis_of(Value x, int64_t axis);

/// For each of `rank` axes, whether `axes` names it.
[[nodiscard]] std::vector<bool> axis_mask(const Builder& builder, const Axes& axes, int rank);
/// 0 to rank-1.
[[nodiscard]] Axes all_axes(int rank);

// `role` names the argument in the error, as in "the filter".

void expect_rank(Value x, int rank, std::string_view role);
void expect_min_rank(Value x, int rank, std::string_view role);
void expect_float(Value x, std::string_view role);
void expect_integer(Value x, std::string_view role);
/// Integer or floating-point.
void expect_number(Value x, std::string_view role);
void expect_dtype(Value x, DType dtype, std::string_view role);
void expect_same_dtype(Value a, Value b);
/// Requires sizes that came from the model not to be negative, nor their product past the limit.
void expect_sizes(Builder& builder, const Shape& sizes);
/// Refuses a number of results that is negative, or far beyond any real model's.
void expect_part_count(const Builder& builder, int64_t count);
/// Requires equal shapes, and returns the simpler one.
Shape same_shape(Builder& builder, const Shape& a, const Shape& b);

// Lists of sizes or subscripts.

/// `list[first, last)`.
[[nodiscard]] Indices sublist(const Indices& list, size_t first, size_t last = SIZE_MAX);
[[nodiscard]] Indices joined(Indices first, const Indices& second, const Indices& third = {});
[[nodiscard]] Indices replaced(Indices list, int position, Expr entry);
[[nodiscard]] Indices inserted(Indices list, int position, Expr entry);
[[nodiscard]] Indices erased(Indices list, int position);

}  // namespace tw::ops
