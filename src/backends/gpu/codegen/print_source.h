#pragma once

#include <string>
#include <vector>

#include "backends/gpu/gpu_code.h"

namespace tw::gpu {

struct FunctionSource {
  int number = 0;
  std::string comment;
  std::string body;
  int arguments = 0;
};

/// The macros and functions in which CUDA, MUSA and OpenCL differ. All other source is the same.
[[nodiscard]] std::string dialect_text(const GpuTarget& target);

/// The shared memory that the entry point keeps for itself.
[[nodiscard]] int64_t entry_shared_bytes(const GpuTarget& target);

/// One translation unit: the dialect's few macros, the functions that all dialects share, the
/// device functions, and an entry point that runs the virtual blocks of a launch in the table.
[[nodiscard]] std::string print_source(const GpuTarget& target, int entry, const std::string& name,
                                       const std::vector<FunctionSource>& functions,
                                       int64_t shared_bytes);

}  // namespace tw::gpu
