#pragma once

#include <optional>

#include "base/target.h"
#include "kernel/choices.h"
#include "kernel/tile_ir.h"

namespace tw {

/// What `tile_kernel` and `default_schedule` make of a kernel fresh from `build_kernel` under these
/// picks. Nothing if the schedule could not be lowered. A user's schedule leaves no choices.
[[nodiscard]] std::optional<Candidate> consider_picks(const Kernel& kernel, const Picks& picks,
                                                      const Target& target);

}  // namespace tw
