#pragma once

#include <optional>

#include "kernel/directed.h"

namespace tw {

/// Tests any schedule at all for one stage of a tiled kernel. If there is no objection,
/// `lower_to_loops` accepts it, and gives code of a bounded size that computes the stage.
[[nodiscard]] std::optional<Objection> find_objection(const Kernel& kernel, const Stage& stage,
                                                      const Schedule& schedule);

/// The part of that test that concerns the steps, the order and the kinds of the loops alone.
/// Throws InternalError.
void check_loops(const Stage& stage, const Schedule& schedule);

}  // namespace tw
