#include "base/cgroup.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <sstream>

// The formats are those of cgroups(7) and proc_pid_mountinfo(5).

namespace tw {
namespace {

bool lists_cpu_controller(const std::string& comma_separated) {
  return (',' + comma_separated + ',').find(",cpu,") != std::string::npos;
}

/// This process's cgroup in each hierarchy that can hold a CPU quota.
struct CgroupPaths {
  std::optional<std::string> v1;
  std::optional<std::string> v2;
};

CgroupPaths own_cgroups(const std::string& root) {
  CgroupPaths paths;
  std::ifstream file(root + "/proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(file, number, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, path)) {
    if (number == "0") paths.v2 = path;
    if (lists_cpu_controller(controllers)) paths.v1 = path;
  }
  return paths;
}

/// mountinfo writes white space and backslashes as in `\040`.
std::string unescape_mount_path(const std::string& field) {
  std::string path;
  for (size_t i = 0; i < field.size(); ++i) {
    if (field[i] == '\\' && i + 3 < field.size()) {
      path += static_cast<char>(std::strtol(field.substr(i + 1, 3).c_str(), nullptr, 8));
      i += 3;
    } else {
      path += field[i];
    }
  }
  return path;
}

/// The path from `mounted`, the cgroup at a mount point, down to `group`. A container mounts only
/// its own part of the hierarchy. Empty if `group` is not below it.
std::string path_below_mount(const std::string& group, const std::string& mounted) {
  const std::string prefix = mounted == "/" ? "" : mounted;
  const bool is_below = group.starts_with(prefix + '/') && !group.starts_with(prefix + "/../");
  return is_below ? group.substr(prefix.size()) : "";
}

double quota_in_cgroup(const std::string& folder, bool v1) {
  double quota = 0;
  double period = 0;
  if (v1) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  } else {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  }
  // An unlimited quota reads -1 or "max".
  return quota > 0 && period > 0 ? quota / period : INFINITY;
}

}  // namespace

double cgroup_cpu_quota(const std::string& root) {
  const CgroupPaths own = own_cgroups(root);
  double cores = INFINITY;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const size_t separator = line.find(" - cgroup");
    if (separator == std::string::npos) continue;
    std::string skipped;
    std::string mounted;
    std::string mount_point;
    std::string type;
    std::string options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> mounted >> mount_point;
    std::istringstream(line.substr(separator)) >> skipped >> type >> skipped >> options;

    const bool v1 = type == "cgroup";
    const std::optional<std::string>& group = v1 ? own.v1 : own.v2;
    if (!group || (v1 && !lists_cpu_controller(options))) continue;
    const std::string top = root + unescape_mount_path(mount_point);
    for (std::string below = path_below_mount(*group, unescape_mount_path(mounted));;
         below.resize(below.rfind('/'))) {
      cores = std::min(cores, quota_in_cgroup(top + below, v1));
      if (below.empty()) break;
    }
  }
  return cores;
}

}  // namespace tw
