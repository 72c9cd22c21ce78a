#pragma once

#include <string_view>

namespace tw {

// A driver that has started has threads and mappings that `fork` does not copy. A child that calls
// it, or touches its pinned memory, hangs or crashes. `api` is `cuda`, `musa` or `opencl`.

void note_driver_started(std::string_view api);

/// Whether this process was forked from one in which the driver had started. Destructors then
/// leave the driver alone.
[[nodiscard]] bool driver_is_inherited(std::string_view api);

/// Throws UserError if `driver_is_inherited`.
void refuse_inherited_driver(std::string_view api);

}  // namespace tw
