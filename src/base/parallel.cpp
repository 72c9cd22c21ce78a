#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <fstream>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "base/expr_scope.h"
#include "base/interrupt.h"

namespace tw {
namespace {

/// The tightest CPU quota on the way from this process's cgroup to the root, in cores.
double cgroup_quota() {
  double cores = INFINITY;
  const auto tighten = [&](std::istream& quota_from, std::istream& period_from) {
    double quota = 0;
    double period = 0;
    // An unlimited quota reads "max" or -1.
    if (quota_from >> quota && period_from >> period && quota > 0 && period > 0)
      cores = std::min(cores, quota / period);
  };
  std::ifstream version_1_quota("/sys/fs/cgroup/cpu/cpu.cfs_quota_us");
  std::ifstream version_1_period("/sys/fs/cgroup/cpu/cpu.cfs_period_us");
  tighten(version_1_quota, version_1_period);

  std::string group;
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    if (line.starts_with("0::/")) group = line.substr(3);
  }
  for (;; group.resize(group.rfind('/'))) {
    std::ifstream limit("/sys/fs/cgroup" + group + "/cpu.max");
    tighten(limit, limit);
    if (group.empty()) return cores;
  }
}

}  // namespace

int available_cores() {
  cpu_set_t allowed;
  const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  const int cores =
      known ? CPU_COUNT(&allowed) : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, static_cast<int>(std::min<double>(cores, std::ceil(cgroup_quota()))));
}

void parallel_for(int count, int threads, FunctionRef<void(int, int)> body) {
  std::atomic<int> next = 0;
  std::once_flag failed;
  std::exception_ptr failure;
  ExprOwner* const owner = ExprScope::current();
  const auto work = [&](int thread) {
    const ExprScope scope(owner);
    try {
      for (int index = next++; index < count; index = next++) {
        check_interrupt();
        body(index, thread);
      }
    } catch (...) {
      next = count;
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  };
  std::vector<std::jthread> helpers;
  for (int thread = 1; thread < std::min(threads, count); ++thread) {
    try {
      helpers.emplace_back(work, thread);
    } catch (const std::system_error&) {
      break;  // The threads that did start do the work.
    }
  }
  work(0);
  helpers.clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tw
