#pragma once

#include <optional>
#include <vector>

#include "ops/arguments.h"

namespace tw::ops {

// A ragged tensor is flat values, and for each ragged axis its `splits`: where each row starts,
// then where the last one ends. Results are I64. Splits that do not rise from 0 to the number of
// values fail the request, with the row's number.

/// A vector of integers that has at least one, as I64.
[[nodiscard]] Value as_splits(Value splits);
/// Splits for `rows` rows of one length.
[[nodiscard]] Value uniform_splits(Builder& builder, Expr rows, Expr length);
[[nodiscard]] Value splits_of_lengths(Value lengths);
/// From the row of each value, which must not fall. Each `group` values count as one.
/// `role` names the values in errors.
[[nodiscard]] Value splits_of_rows(Value rows, Expr row_count, const std::string& role,
                                   int64_t group = 1);

/// With `may_leave_out`, the rows need not cover all `count` values.
[[nodiscard]] Value row_lengths(Value splits, Expr count, bool may_leave_out = false);
/// The row of each of `count` values.
[[nodiscard]] Value rows_of_splits(Value splits, Expr count);

/// [rows, the longest row's length, ...]: the rows of `values`, and then `filler`, which is a
/// constant or an `only_element`. The splits are taken on trust.
[[nodiscard]] Value padded_rows(Value values, Value splits, Expr filler);

/// Where the values of a ragged tensor lie in the least dense one that holds every row.
struct DenseLayout {
  std::vector<Value> subscripts;  ///< For each axis, that of each value.
  Shape shape;
};
[[nodiscard]] DenseLayout lay_out(const std::vector<Value>& nested_splits, Expr count);

// Lists of tensors whose shapes differ at run time are String tensors of boxes: see
// library/boxes.h.

/// A box for each row. Its part `k` is the slice of `tensors[k]` that `splits[k]` gives that row.
[[nodiscard]] Value box_slices(const std::vector<Value>& tensors, const std::vector<Value>& splits,
                               int axis);

/// What is known of one part of some boxes when compiling.
struct BoxPart {
  DType dtype = DType::F32;
  Dims dims;  ///< -1 for a size that is open.

  bool operator==(const BoxPart&) const = default;
};
[[nodiscard]] BoxPart box_part_of(Value x);
/// What holds for both, unless they differ in type or rank.
[[nodiscard]] std::optional<BoxPart> common_box_part(BoxPart a, const BoxPart& b);

struct Unboxed {
  Value joined;
  Value lengths;  ///< Of each box's share, along the axis.
};
/// Joins part `part` of a vector of boxes, which have `part_count` parts, along `axis`.
[[nodiscard]] Unboxed unbox(Value boxes, const BoxPart& type, int axis, int part = 0,
                            int part_count = 1);

}  // namespace tw::ops
