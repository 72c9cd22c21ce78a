#pragma once

#include <string>

namespace tw {

/// The tightest CPU quota on the way from this process's cgroup up to the highest one that is
/// mounted, in cores, under cgroup v1 or v2. Infinite if there is none. `root` is put before
/// every path.
[[nodiscard]] double cgroup_cpu_quota(const std::string& root = "");

}  // namespace tw
