#pragma once

#include "backends/scratchpad/dialect.h"
#include "backends/scratchpad/phase.h"
#include "backends/source/scalar_writer.h"

namespace tw::scratchpad {

/// Writes a Cube phase, in tiles as large as still give every cube work. Nothing if L1 cannot hold
/// the smallest. Throws UserError if the phase is too large to count.
[[nodiscard]] std::optional<LoweredPhase> lower_cube(const Phase& phase, const Chip& chip,
                                                     const ScalarContext& context);

}  // namespace tw::scratchpad
