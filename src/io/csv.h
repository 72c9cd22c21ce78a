#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/named_tensor.h"

namespace tw {

/// Reads a table with a row for each sample. The header is the line that names most of `hints`, and
/// the separator is the one under which it does; lines above it are a title.
///
/// An input with several values a row has them in one cell (`[1, 2]` or `1 2`) or in numbered
/// columns (`x[0]`, `x_0`, `x.0`). If there is one hint and no line names it, it takes every
/// column. What could be read in two ways is refused. `path` is for errors.
[[nodiscard]] std::vector<NamedTensor> read_csv(std::string_view text, const std::string& path,
                                                std::span<const TensorHint> hints,
                                                const NoticeSink& notice);

/// A row for each position on the first axis. Text that a spreadsheet would run as a formula gets a
/// leading apostrophe. Throws UserError if the tensors differ in their number of rows.
[[nodiscard]] std::string format_csv(std::span<const NamedTensor> tensors);

}  // namespace tw
