#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/named_tensor.h"

namespace tw {

/// Reads tensors, written as nested lists, from any of
///
///     {"x": [[1, 2], [3, 4]], "id": [7, 8]}              by name, perhaps under "inputs"
///     [{"x": [1, 2], "id": 7}, {"x": [3, 4], "id": 8}]   by row, perhaps under "instances"
///     {"x": [1, 2], "id": 7} {"x": [3, 4], "id": 8}      by row, one a line (JSON Lines)
///     [[1, 2], [3, 4]]                                   one tensor, which takes the only hint
///
/// NaN and Infinity are read as Python writes them. `path` is for errors.
[[nodiscard]] std::vector<NamedTensor> read_json(std::string_view text, const std::string& path,
                                                 std::span<const TensorHint> hints);

/// An object of nested lists. What JSON has no number for (NaN, infinities, complex) is a string.
/// Throws UserError for an element that is not UTF-8.
[[nodiscard]] std::string format_json(std::span<const NamedTensor> tensors);

/// A JSON string, for names and messages: bytes that are not UTF-8 become the replacement
/// character.
[[nodiscard]] std::string json_string(std::string_view text);

}  // namespace tw
