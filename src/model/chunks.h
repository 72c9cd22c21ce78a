#pragma once

#include <span>
#include <vector>

#include "base/function_ref.h"
#include "model/model.h"

namespace tw {

/// Gives what `model.run(inputs)` gives. Where the inputs are large and the rows are proved not to
/// affect each other, it runs a slice of the rows at a time, so that memory stays bounded, and
/// tells `progress` before each slice how many rows are done, and how many there are.
[[nodiscard]] std::vector<NamedTensor> run_in_chunks(Model& model,
                                                     std::span<const NamedTensor> inputs,
                                                     FunctionRef<void(int64_t, int64_t)> progress);

/// A view of some of a tensor's rows.
[[nodiscard]] Tensor borrow_rows(const Tensor& tensor, int64_t first, int64_t count);

/// Copies a chunk's result into `whole`, which the first chunk shapes to so many rows.
void place_rows(const Tensor& part, int64_t first, int64_t rows, Tensor& whole);

}  // namespace tw
