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

struct EntrySource {
  std::string name;
  bool is_heavy = false;  ///< It has one function. Otherwise it is the megakernel.
  int threads = 0;
  int64_t shared_bytes = 0;  ///< The most that a function needs.
  bool uses_tensor_cores = false;
  std::vector<FunctionSource> functions;
};

/// The macros and functions in which CUDA, MUSA and OpenCL differ. All other source is the same.
[[nodiscard]] std::string dialect_text(const GpuTarget& target, bool uses_tensor_cores);

/// The shared memory that the megakernel keeps for itself.
[[nodiscard]] int64_t entry_shared_bytes(const GpuTarget& target);

/// One translation unit: the dialect's few macros, the functions that all dialects share, the
/// device functions, and an entry point that runs the virtual blocks of a launch in the table.
[[nodiscard]] GpuEntry print_source(const GpuTarget& target, const EntrySource& entry);

}  // namespace tw::gpu
