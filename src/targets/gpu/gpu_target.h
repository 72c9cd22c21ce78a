#pragma once

#include <string_view>

#include "base/target.h"
#include "drivers/device.h"
#include "plan/gpu_code.h"

namespace tw {

/// The GPU that a name such as `cuda:sm_90`, `musa:mp_21` or `opencl:cl_1_2` stands for. There is
/// no default architecture. Throws UserError.
[[nodiscard]] GpuTarget gpu_target(std::string_view name);

/// The same for a device that is present, with the numbers that its driver gives.
[[nodiscard]] GpuTarget gpu_target(const DeviceInfo& device);

/// What `tile_kernel` is told of any GPU. It has weights packed in panels of 32 columns, so that a
/// row of a panel is one line of the cache.
[[nodiscard]] Target gpu_tiling_target();

}  // namespace tw
