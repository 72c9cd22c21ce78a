#pragma once

#include <span>
#include <string>

#include "base/function_ref.h"

namespace tw {

/// The cores that the affinity mask and the cgroup quota allow this process.
[[nodiscard]] int available_cores();

/// How many cores these logical CPUs belong to. `root` is put before every path.
[[nodiscard]] int count_physical_cores(std::span<const int> cpus, const std::string& root = "");

/// `available_cores`, with SMT siblings as one: they share a core's vector units and caches.
[[nodiscard]] int default_workers();

/// Calls `body(index, thread)` for every index below `count`, on up to `threads` short-lived
/// threads, and rethrows the first exception. For compile-time work; requests use the worker pool.
void parallel_for(int count, int threads, FunctionRef<void(int index, int thread)> body);

}  // namespace tw
