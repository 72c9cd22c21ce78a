#pragma once

#include "kernel/tile_ir.h"

namespace tw {

/// Leaves no float16 or bfloat16 in a kernel. Memory holds their bits as uint16; arithmetic is done
/// in float32 and rounded after each step, except that a reduction is rounded once, at its end.
/// With `converts_float16`, casts between float16 and float32 stay, for the target's instructions.
void widen_half_floats(Kernel& kernel, bool converts_float16 = false);

}  // namespace tw
