#pragma once

#include "library/definition.h"

namespace tw::library {

/// Inputs: a table as uint8 `[rows, bytes]`, and int64 numbers of its rows. `ints`: the element
/// type and the shape of a row. Gives those rows. A table in a mapped file is not brought into
/// memory.
void take_rows(const LibraryCall& call, Inputs inputs, Outputs outputs);
[[nodiscard]] Tasks take_rows_tasks(const LibraryCall& call, InputShapes shapes);

}  // namespace tw::library
