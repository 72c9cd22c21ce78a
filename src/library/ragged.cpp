#include "library/ragged.h"

#include <numeric>

#include "library/texts.h"

namespace tw::library {

CheckedSplits::CheckedSplits(const Tensor& splits, int64_t count, bool may_leave_out)
    : splits_(splits), rows_(splits.size() - 1) {
  const auto refuse = [&](const std::string& cause) {
    throw UserError(cause, cat("give row splits that rise from 0 to ", count));
  };
  if (rows_ < 0) refuse("the row splits are empty");
  if (splits_[0] < 0 || splits_[0] > (may_leave_out ? count : 0))
    refuse(cat("row 0 starts at ", splits_[0]));
  for (int64_t row = 0; row < rows_; ++row) {
    if (splits_[row + 1] < splits_[row] || splits_[row + 1] > count) {
      refuse(cat("row ", row, " runs from ", splits_[row], " to ", splits_[row + 1], ", among ",
                 count, " values"));
    }
  }
  if (!may_leave_out && splits_[rows_] != count)
    refuse(cat("the ", rows_, " rows end at ", splits_[rows_], ", among ", count, " values"));
}

void row_lengths(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const CheckedSplits splits(inputs[0], inputs[1].int_at(0), call.ints[0] != 0);
  outputs[0].reset(DType::I64, std::array{splits.rows()});
  const std::span<int64_t> lengths = outputs[0].as<int64_t>();
  for (int64_t row = 0; row < splits.rows(); ++row) lengths[row] = splits[row + 1] - splits[row];
}

void rows_of_splits(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  const int64_t count = inputs[1].int_at(0);
  const CheckedSplits splits(inputs[0], count);
  outputs[0].reset(DType::I64, std::array{count});
  int64_t* const rows = outputs[0].as<int64_t>().data();
  for (int64_t row = 0; row < splits.rows(); ++row)
    std::fill(rows + splits[row], rows + splits[row + 1], row);
}

void splits_of_rows(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Elements<int64_t> rows(inputs[0]);
  const int64_t count = inputs[0].size();
  const int64_t row_count = inputs[1].int_at(0);
  const int64_t group = call.ints[0];
  outputs[0].reset(DType::I64, std::array{row_count + 1});
  const std::span<int64_t> splits = outputs[0].as<int64_t>();
  int64_t next = splits[0] = 0;
  for (int64_t row = 0; row < row_count; ++row) {
    const int64_t first = next;
    while (next < count && rows[next] == row) ++next;
    if (next % group != 0) {
      throw UserError(cat("in row ", row, ", ", call.strings[0], " has ", next - first,
                          " values, and must have a multiple of ", group),
                      "check the values of the inputs");
    }
    splits[row + 1] = next / group;
  }
  if (next < count) {
    throw UserError(cat("value ", next, " of ", call.strings[0], " is in row ", rows[next],
                        ", which is out of order or not in [0, ", row_count, ")"),
                    "sort the values by row, and keep them within the number of rows");
  }
}

void join_segments(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Texts texts(inputs[0]);
  const Elements<int64_t> segment_of(inputs[1]);
  const int64_t width = inputs[0].dims()[1];
  const std::array dims = {inputs[2].int_at(0), width};
  outputs[0].reset(DType::String, dims);  // Refuses an absurd number of segments.

  std::vector<int64_t> order(inputs[1].size());
  std::iota(order.begin(), order.end(), 0);
  for (const int64_t row : order) {
    if (segment_of[row] >= 0 && segment_of[row] < dims[0]) continue;
    throw UserError(cat("row ", row, " is in segment ", segment_of[row], ", which is not in [0, ",
                        dims[0], ")"),
                    "check the values of the inputs");
  }
  std::ranges::stable_sort(order, {}, [&](int64_t row) { return segment_of[row]; });

  TextWriter writer;
  std::string text;
  size_t end = 0;
  for (int64_t segment = 0; width > 0 && segment < dims[0]; ++segment) {
    const size_t first = end;
    while (end < order.size() && segment_of[order[end]] == segment) ++end;
    for (int64_t column = 0; column < width; ++column) {
      text.clear();
      for (size_t k = first; k < end; ++k) {
        if (k > first) text += call.strings[0];
        text += texts[order[k] * width + column];
      }
      writer.add(text);
    }
  }
  writer.finish(outputs[0], dims);
}

}  // namespace tw::library
