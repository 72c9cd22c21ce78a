#pragma once

#include <string>
#include <string_view>

#include "runtime/program.h"
#include "saved/blobs.h"

namespace tw {

/// Reads what `CpuCode::encode` wrote in this release. `threads` is as in CompileOptions.
[[nodiscard]] Program decode_program(std::string_view bytes, const Blobs& blobs, int threads);

}  // namespace tw
