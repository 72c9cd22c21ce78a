#pragma once

#include <span>

#include "backends/backend.h"

namespace tw {

[[nodiscard]] std::span<const Backend* const> all_backends();

/// Adds one to those that are built in. Call it before any model is loaded.
void register_backend(const Backend& backend);

/// The back end of the device or, where that is left at the CPU, of the target. Throws UserError if
/// there is no such device.
[[nodiscard]] const Backend& backend_for(const ModelOptions& options);

}  // namespace tw
