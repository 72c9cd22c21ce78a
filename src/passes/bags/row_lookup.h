#pragma once

#include <optional>

#include "graph/graph.h"

namespace tw {

/// A float32 term that takes a row of a table, as `pool_bags` does:
///
///     ((table[row, column] - zero_point) * scale + bias) * weight
///
/// None of the expressions depends on the column. The last four are float32, or undefined.
struct RowLookup {
  ValueId table = 0;
  Expr table_rows;
  Expr row;  ///< An Index.
  Expr zero_point;
  Expr scale;
  Expr bias;
  Expr weight;
};

/// `column` is a variable, or 0 if `width` is 1. The term's Loads name ValueIds.
[[nodiscard]] std::optional<RowLookup> match_row_lookup(const Graph& graph, Expr term, Expr column,
                                                        int64_t width);

}  // namespace tw
