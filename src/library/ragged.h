#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "library/elements.h"
#include "library/library.h"

namespace tw::library {

// A ragged tensor is its flat values, and `splits`: where each row starts, then where the last one
// ends. Splits, lengths and numbers of rows are I64.

/// Reads splits that may come from a request.
class CheckedSplits {
 public:
  /// Throws a UserError that names the row unless they rise from 0 to `count`. With `may_leave_out`
  /// they need only rise within that range.
  CheckedSplits(const Tensor& splits, int64_t count, bool may_leave_out = false);

  [[nodiscard]] int64_t rows() const { return rows_; }
  int64_t operator[](int64_t row) const { return splits_[row]; }

 private:
  Elements<int64_t> splits_;
  int64_t rows_;
};

/// For results whose number is not known beforehand. `T` is the C++ type of `dtype`.
template <typename T>
void write_vector(Tensor& output, DType dtype, const std::vector<T>& elements) {
  output.reset(dtype, std::array{std::ssize(elements)});
  std::ranges::copy(elements, output.as<T>().begin());
}

/// (splits, the number of values) -> the length of each row. ints: `may_leave_out`.
void row_lengths(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (splits, the number of values) -> the row of each value.
void rows_of_splits(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (the row of each value, the number of rows) -> splits. The rows must not fall.
/// ints: how many values count as one. strings: what errors call the values.
void splits_of_rows(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (strings [n, m], the segment of each row, the number of segments) -> [segments, m]: the strings
/// of each segment, joined in order. strings: the separator.
void join_segments(const LibraryCall& call, Inputs inputs, Outputs outputs);

}  // namespace tw::library
