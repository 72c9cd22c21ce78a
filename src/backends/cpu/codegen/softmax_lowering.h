#pragma once

#include "backends/cpu/codegen/loop_builder.h"
#include "base/target.h"

namespace tw {

/// Gives a kernel with an online softmax its grid, and the scratch buffers that its loops need.
void tile_online_softmax(Kernel& kernel, const Target& target);

/// Lowers such a kernel on the box `start`, as FlashAttention does: a block of keys at a time, with
/// the sums so far rescaled whenever a row's maximum grows.
///
/// With many queries, each lane has one. Both products then broadcast keys and values as they lie
/// in memory, and no reduction crosses lanes. A block that the mask rules out for all lanes is
/// skipped, if that changes no bit. With a decoder's one or two queries, lanes run along a head,
/// and the heads of a group share each block.
void lower_online_softmax(const Kernel& kernel, const Target& target, const LoopPoint& start,
                          LoopNest& nest, Block& block);

}  // namespace tw
