#pragma once

#include "library/definition.h"

namespace tw::library {

// Operators that take a string as a record in some format.

/// (lines, then a default for each field) -> each field, in the type of its default and the shape
/// of the lines. A default has one element, or none if the field is required.
///
/// strings: the separator, of one byte, and a text that counts as empty.
/// ints: whether fields may be quoted; then the ascending numbers of the fields, unless all are
/// read.
void decode_csv(const LibraryCall& call, Inputs inputs, Outputs outputs);
[[nodiscard]] Tasks decode_csv_tasks(const LibraryCall& call, InputShapes shapes);

/// (x, and perhaps a length in bytes) -> the numbers that each string's bytes are, along a new last
/// axis. Strings are cut or padded with zeros to that length; without it they must be equally long.
/// ints: the DType, and whether the bytes are big-endian.
void decode_raw(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (x) -> String, in the alphabet for URLs, with `-` and `_`. ints: whether to pad with `=`.
void encode_base64(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// The inverse. Padding may be left out.
void decode_base64(const LibraryCall& call, Inputs inputs, Outputs outputs);

}  // namespace tw::library
