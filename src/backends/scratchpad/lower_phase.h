#pragma once

#include "backends/scratchpad/phase.h"
#include "backends/scratchpad/pipeline_writer.h"

namespace tw::scratchpad {

/// The matrix unit takes columns in multiples of this.
inline constexpr int64_t kColumnUnit = 64;

struct PhaseChoices {
  TileSizes tile;
  bool keeps_weights = false;  ///< All steps' weights stay on the chip from tile to tile.
  int64_t sharing_cores = 1;   ///< Cores that get a GEMM's weights through their cluster.
  bool scalars_only = false;
};

/// What a tile's terms come in multiples of.
[[nodiscard]] int64_t term_unit(const Phase& phase);
/// A tile, rounded up as it lies on the chip.
[[nodiscard]] TileSizes pitches_of(const Phase& phase, const TileSizes& tile);

/// Whether one core could load a GEMM's B for the others in its cluster.
[[nodiscard]] bool can_share_weights(const Phase& phase);

/// Writes the pipeline of a phase, for either vendor. The caller checks that it fits.
[[nodiscard]] LoweredPhase lower_phase(const Phase& phase, const PhaseChoices& choices,
                                       const Dialect& dialect, const ScalarContext& context);

}  // namespace tw::scratchpad
