#pragma once

#include "backends/backend.h"

namespace tw {

/// This machine's processor, or another's by `--target cpu:NAME`.
[[nodiscard]] const Backend& cpu_backend();

}  // namespace tw
