#pragma once

#include <string>

#include "backends/gpu/gpu_code.h"

namespace tw::gpu {

/// The macros and functions in which CUDA, MUSA and OpenCL differ. All other source is the same.
[[nodiscard]] std::string dialect_text(const GpuTarget& target);

}  // namespace tw::gpu
