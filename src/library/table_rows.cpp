#include "library/table_rows.h"

#include "base/error.h"
#include "base/file_mappings.h"

namespace tw::library {

void take_rows(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Tensor& table = inputs[0];
  const int64_t row_bytes = table.dims()[1];
  Dims dims = inputs[1].dims();
  dims.insert(dims.end(), call.ints.begin() + 1, call.ints.end());
  outputs[0].reset(static_cast<DType>(call.ints[0]), dims);
  std::byte* next = outputs[0].data();
  for (const int64_t row : inputs[1].as<int64_t>()) {
    TW_ASSERT(row >= 0 && row < table.dims()[0], "row ", row, " was not checked");
    copy_without_mapping(table.data() + row * row_bytes, row_bytes, next);
    next += row_bytes;
  }
}

Tasks take_rows_tasks(const LibraryCall& /*call*/, InputShapes shapes) {
  return {.row_axes = static_cast<int>(shapes[1].size()),
          .whole_inputs = {0},
          .element_ns = 500,  // A guess: a system call.
          .costly_input = 1};
}

}  // namespace tw::library
