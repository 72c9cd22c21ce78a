#pragma once

#include "backends/backend.h"

namespace tw {

// Each is defined in the folder of its name, and only the registry calls them.

[[nodiscard]] const Backend& cpu_backend();
[[nodiscard]] const Backend& gpu_backend();
[[nodiscard]] const Backend& scratchpad_backend();
[[nodiscard]] const Backend& reference_backend();

}  // namespace tw
