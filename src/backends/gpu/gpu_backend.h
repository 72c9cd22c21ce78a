#pragma once

#include "backends/backend.h"

namespace tw {

/// CUDA, MUSA and OpenCL devices.
[[nodiscard]] const Backend& gpu_backend();

}  // namespace tw
