#pragma once

#include "backends/cpu/codegen/loop_builder.h"
#include "base/target.h"

namespace tw {

// A GEMM that makes a shortlist runs its usual loops on one block of scores at a time, which stays
// in the private cache, and passes each block to `library::shortlist_block`.

/// Cuts a tiled GEMM's columns into runs, and adds its scratch buffers.
void tile_shortlist(Kernel& kernel, const Target& target);

/// Adds the loops of a plain GEMM on one box.
using GemmLowering = FunctionRef<void(const Kernel&, const LoopPoint& box, Block&)>;

void lower_shortlist(const Kernel& kernel, const LoopPoint& box, Block& block, GemmLowering gemm);

}  // namespace tw
