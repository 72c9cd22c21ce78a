#pragma once

#include <vector>

#include "backends/gpu/gpu_code.h"
#include "backends/source/project.h"

namespace tw {

/// The name of the project's file that holds an entry point.
[[nodiscard]] std::string source_file_of(const GpuEntry& entry, GpuDialect dialect);

/// The files of a standalone project that hold for all sizes: the kernels, `host.cpp`, `device.h`,
/// `check.h` and `CMakeLists.txt`. The host program also needs `plan.h`, `table.bin` and
/// `weights.bin`, and `check/table.bin` to run one kernel at a time.
[[nodiscard]] std::vector<ProjectFile> gpu_project_files(const GpuCode& code);

}  // namespace tw
