#pragma once

#include "base/function_ref.h"

namespace tw {

/// The cores that the affinity mask and the cgroup quota allow this process.
[[nodiscard]] int available_cores();

/// Calls `body(index, thread)` for every index below `count`, on up to `threads` short-lived
/// threads, and rethrows the first exception. For compile-time work; requests use the worker pool.
void parallel_for(int count, int threads, FunctionRef<void(int index, int thread)> body);

}  // namespace tw
