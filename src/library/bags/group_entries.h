#pragma once

#include "library/library.h"

namespace tw::library {

// A sparse tensor is a list of entries, each of which lies in one row. Entries may come in any
// order, and those of one row keep theirs.

/// The `ints` of `group_entries`.
struct Grouping {
  int64_t stride = 1;  ///< From one entry's row to the next one's, in the second input.
  bool drops_negative_rows = false;  ///< Otherwise they are out of range.
  bool has_mask = false;
  bool has_keys = false;

  [[nodiscard]] std::vector<int64_t> to_ints() const;
};

/// Sorts entries by row. strings: what errors call the model's input, or nothing.
///
/// (a vector with an element for each row, each entry's row, perhaps a Bool mask of the entries
/// that count, perhaps their keys) -> offsets [rows + 1], and order [entries], both I64. Row `r`
/// has the entries `order[offsets[r]]` up to `order[offsets[r + 1]]`. Of those in a row that have
/// equal keys, only the last counts.
void group_entries(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// Sorts entries by row, and adds one to each row that has none.
///
/// (the number of rows, subscripts [entries, rank]) -> for each entry of the result, its position
/// in the input (the number of entries, if it was added) and its row; whether each row was empty;
/// and for each entry of the input, its position in the result.
void fill_empty_rows(const LibraryCall& call, Inputs inputs, Outputs outputs);

}  // namespace tw::library
