#pragma once

#include "backends/cpu/codegen/loop_builder.h"

namespace tw {

/// Adds the loops of one stage, from `start` on, to `block`. The loops over its first `shared_axes`
/// axes are the caller's.
void lower_scheduled(const Stage& stage, const Schedule& schedule, int shared_axes,
                     const LoopPoint& start, LoopNest& nest, Block& block);

/// The epilogue of a reduction at one point, where the reduction has come to `reduced`.
void store_results(const Stage& stage, const LoopPoint& point, Expr reduced, Block& block);

}  // namespace tw
