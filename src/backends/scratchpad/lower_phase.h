#pragma once

#include "backends/scratchpad/phase.h"
#include "backends/scratchpad/pipeline_writer.h"

namespace tw::scratchpad {

/// The matrix unit takes columns in multiples of this.
inline constexpr int64_t kColumnUnit = 64;

struct PhaseChoices {
  TileSizes tile;
  bool keeps_weights = false;  ///< Those of all steps stay on the chip, from one tile to the next.
  int64_t team_size = 1;       ///< Cores that get a product's weights through their cluster.
  bool scalars_only = false;
};

/// A tile, rounded up as it lies on the chip.
[[nodiscard]] TileSizes pitches_of(const Phase& phase, const TileSizes& tile);

/// Whether one core could load a product's right factor for others.
[[nodiscard]] bool can_share_weights(const Phase& phase);

/// Writes the pipeline of a phase, for either vendor. Whether it fits is for the caller to see.
[[nodiscard]] LoweredPhase lower_phase(const Phase& phase, const PhaseChoices& choices,
                                       const Dialect& dialect, const ScalarContext& context);

}  // namespace tw::scratchpad
