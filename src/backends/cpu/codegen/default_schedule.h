#pragma once

#include "base/target.h"
#include "kernel/choices.h"
#include "kernel/schedule.h"

namespace tw {

/// A schedule for each stage of a tiled kernel, for a target with vector registers and caches.
/// An online softmax has loops of its own, and gets none.
/// Without picks in `choices` it is always legal; with them, ask `find_objection`.
[[nodiscard]] KernelSchedule default_schedule(const Kernel& kernel, const Target& target,
                                              Choices& choices);

}  // namespace tw
