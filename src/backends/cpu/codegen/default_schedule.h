#pragma once

#include "base/target.h"
#include "kernel/choices.h"
#include "kernel/schedule.h"

namespace tw {

/// The most micro-kernels in a block of rows, unless tuned. A guess.
inline constexpr int64_t kMostBlockTiles = 44;

/// A schedule for each stage of a tiled kernel, for a target with vector registers and caches.
/// An online softmax has loops of its own, and gets none.
/// Without picks in `choices` it is always legal; with them, ask `find_objection`.
[[nodiscard]] KernelSchedule default_schedule(const Kernel& kernel, const Target& target,
                                              Choices& choices);

}  // namespace tw
