#pragma once

#include <string>
#include <string_view>

#include "runtime/program.h"
#include "saved/blobs.h"

namespace tw {

/// A program's code and the templates of its plans. Its weights are added to `blobs`.
[[nodiscard]] std::string encode_program(const Program& program, Blobs& blobs);

/// Loads a program, to run on `threads` threads (0: the cores that this process may use).
///
/// Requires: this release wrote the bytes, and they have passed their checksum. They hold machine
///           code, so no further check could make them safe.
[[nodiscard]] Program decode_program(std::string_view bytes, const Blobs& blobs, int threads);

}  // namespace tw
