#pragma once

#include <vector>

#include "backends/gpu/gpu_code.h"
#include "backends/source/project.h"

namespace tw {

/// The files of a standalone project that hold for all sizes: the kernels, `host.cpp`, `device.h`
/// and `CMakeLists.txt`. The host program also needs `plan.h`, `table.bin` and `weights.bin`.
[[nodiscard]] std::vector<ProjectFile> gpu_project_files(const GpuCode& code);

}  // namespace tw
