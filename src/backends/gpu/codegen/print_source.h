#pragma once

#include <string>
#include <vector>

#include "backends/gpu/gpu_code.h"

namespace tw::gpu {

struct RoutineSource {
  int number = 0;
  std::string comment;
  std::string body;
  int arguments = 0;
};

/// The shared memory that the entry point keeps for itself.
[[nodiscard]] int64_t entrys_shared_bytes(const GpuTarget& target);

/// One translation unit: the dialect's few macros, the functions that all dialects share, the
/// routines, and an entry point that runs the virtual blocks that a launch in the table lists.
[[nodiscard]] std::string print_source(const GpuTarget& target, int entry,
                                       const std::vector<RoutineSource>& routines,
                                       int64_t shared_bytes);

}  // namespace tw::gpu
