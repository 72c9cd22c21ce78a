#pragma once

#include "base/target.h"
#include "kernel/schedule.h"

namespace tw {

/// A schedule for each stage of a tiled kernel, for a target with vector registers and caches.
[[nodiscard]] KernelSchedule default_schedule(const Kernel& kernel, const Target& target);

}  // namespace tw
