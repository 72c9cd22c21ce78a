#pragma once

#include <optional>

#include "graph/graph.h"
#include "model/required_sizes.h"

namespace tw {

/// How a tensor is made of an earlier one and some new rows along one axis, as a KV cache is:
///
///     present[n, i] = i < P ? past[n, i] : new[n, i - P]
///
/// It is found from subscripts, through any views and exact casts. Loads name ValueIds.
struct Append {
  int axis = 0;
  Expr count;  ///< Of the new rows.
  Expr rows;   ///< An element of them, over the variables of their own shape.
  /// Undefined if the rows go at the end. Otherwise data says where: this is the first row's
  /// position, as an int64 over variable 0, the sample. The past is kept up to there, and all else
  /// is zero.
  Expr start;
};

[[nodiscard]] std::optional<Append> find_append(const Graph& graph, const RequiredSizes& required,
                                                ValueId past, ValueId present);

/// Whether `present` is `past` unchanged.
[[nodiscard]] bool is_copy_of(const Graph& graph, ValueId past, ValueId present);

}  // namespace tw
