#pragma once

#include "backends/backend.h"

namespace tw {

/// Cambricon and Ascend chips, and their simulators.
[[nodiscard]] const Backend& scratchpad_backend();

}  // namespace tw
