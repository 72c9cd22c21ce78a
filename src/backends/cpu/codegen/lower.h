#pragma once

#include "backends/cpu/codegen/loop_ir.h"
#include "base/target.h"
#include "kernel/schedule.h"

namespace tw {

/// Turns a tiled kernel into loops over one box of its grid.
///
/// Requires: the box is not empty, and in each schedule no serial loop over an output axis stands
///           inside a loop over a reduction axis.
/// Ensures:  every element is computed by the same operations in the same order, whichever box it
///           falls into; no half-precision arithmetic and no vectorisable math function is left.
[[nodiscard]] LoopNest lower_to_loops(Kernel kernel, const KernelSchedule& schedule,
                                      const Target& target);

}  // namespace tw
