#pragma once

#include <string_view>

#include "backends/gpu/drivers/device.h"
#include "backends/gpu/gpu_code.h"

namespace tw {

/// The GPU that a name such as `cuda:sm_90`, `musa:mp_21` or `opencl:cl_1_2` stands for. There is
/// no default architecture. Throws UserError.
[[nodiscard]] GpuTarget gpu_target(std::string_view name);

/// The same for a device that is present, with the numbers that its driver gives.
[[nodiscard]] GpuTarget gpu_target(const DeviceInfo& device);

}  // namespace tw
