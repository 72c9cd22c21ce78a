#pragma once

#include "backends/backend.h"

namespace tw {

/// The plain interpreter that every other back end is checked against.
[[nodiscard]] const Backend& reference_backend();

}  // namespace tw
