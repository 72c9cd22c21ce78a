#pragma once

#include "backends/scratchpad/phase.h"

namespace tw::scratchpad {

// From one stage of constant, non-zero extents to phases.

/// From axis `first` on: drops axes of extent 1, and fuses the last axes where that costs nothing.
void tidy_axes(Stage& stage, int first);

/// Cuts a concatenation where its pieces meet, so that no piece needs a guard to choose.
[[nodiscard]] std::vector<Stage> split_at_guards(const Stage& stage);

[[nodiscard]] Phase phase_of(const Stage& stage);

/// A stage whose first `row_axes` are rows, in the form Rows, if it has just one further axis.
/// `number` tells its reduction from those of other stages.
[[nodiscard]] std::optional<Phase> as_row_phase(const Stage& stage, int row_axes, int number);

/// Follows the user's schedule. Throws a UserError that points at a step that has no meaning here.
[[nodiscard]] Phase directed_phase(Kernel kernel);

}  // namespace tw::scratchpad
