#pragma once

#include <vector>

#include "kernel/schedule.h"

namespace tw {

/// For each axis, the points at which to cut its loop so that guards are decided within each piece:
/// between the parts of a concatenation, and between an image's border and its interior.
///
/// Cuts are ascending. Inner axes are served first, and outer ones only while the number of copies
/// of the loop body stays small; a guard that stays undecided is evaluated at run time.
[[nodiscard]] std::vector<std::vector<int64_t>> find_cuts(const Stage& stage,
                                                          const Schedule& schedule, int first_axis);

}  // namespace tw
