#pragma once

#include <optional>

#include "library/definition.h"

namespace tw::library {

// Operators on String tensors. Unless it says otherwise, each works element by element on inputs
// of one shape. Text is bytes; only ASCII has case and space.

/// (a, b) -> Bool.
void strings_equal(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (x) -> I32. ints: whether to count UTF-8 characters, and not bytes.
void string_lengths(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (x) -> String. ints: whether to upper case.
void change_case(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (x) -> String, without space at its ends.
void strip_strings(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (x) -> String. strings: a set of bytes, and what replaces each of them.
void replace_bytes(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (x) -> String, without the last axis, along which the parts are joined. strings: the separator.
void join_strings(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (vector, separator) -> the parts as a sparse tensor: indices, values, dense shape.
/// ints: the most splits or -1, whether to drop empty parts, and whether each byte of the separator
/// separates by itself. An empty one then gives single bytes, and otherwise stands for any space.
void split_strings(const LibraryCall& call, Inputs inputs, Outputs outputs);
[[nodiscard]] Tasks split_strings_tasks(const LibraryCall& call, InputShapes shapes);

/// (numbers) -> String, as printf writes them. ints: the flag or 0, width or -1, precision or -1,
/// and for floats the conversion: 'f', 'e' or 'g'.
void format_numbers(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (x) -> numbers. ints: their DType.
void parse_numbers(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// A decimal number with any space around it, if it is one of this type.
[[nodiscard]] std::optional<Scalar> parse_number(std::string_view text, DType dtype);

}  // namespace tw::library
