#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <fstream>
#include <mutex>
#include <set>
#include <system_error>
#include <thread>
#include <vector>

#include "base/cgroup.h"
#include "base/expr_scope.h"
#include "base/interrupt.h"

namespace tw {

int available_cores() {
  cpu_set_t allowed;
  const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  const int cores =
      known ? CPU_COUNT(&allowed) : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, static_cast<int>(std::min<double>(cores, std::ceil(cgroup_cpu_quota()))));
}

int count_physical_cores(std::span<const int> cpus, const std::string& root) {
  std::set<std::string> cores;
  for (const int cpu : cpus) {
    std::string siblings = std::to_string(cpu);
    std::ifstream(root + "/sys/devices/system/cpu/cpu" + siblings +
                  "/topology/thread_siblings_list") >>
        siblings;
    cores.insert(siblings);
  }
  return static_cast<int>(cores.size());
}

int default_workers() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return available_cores();
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return std::min(available_cores(), count_physical_cores(cpus));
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
