#pragma once

#include <memory>
#include <vector>

#include "backends/gpu/drivers/device.h"
#include "base/error.h"

namespace tw {

/// One vendor API, with its library opened.
class Driver {
 public:
  virtual ~Driver() = default;

  /// Never empty: throws UserError, with the reason, if there is no device.
  [[nodiscard]] virtual std::vector<DeviceInfo> list() = 0;
  [[nodiscard]] virtual std::shared_ptr<Device> open(const DeviceInfo& info) = 0;
};

// Each throws UserError if its library cannot be opened.
[[nodiscard]] std::unique_ptr<Driver> cuda_driver();
[[nodiscard]] std::unique_ptr<Driver> musa_driver();
[[nodiscard]] std::unique_ptr<Driver> opencl_driver();

/// Reports the devices of every API, and why an API has none or cannot compile for them.
void survey_devices(FunctionRef<void(const DeviceInfo&)> found,
                    FunctionRef<void(std::string_view api, const UserError&)> failed);

/// Throws UserError if what compiles an API's kernels is missing.
void check_compiler(std::string_view api);

/// Throws UserError if CUDA's driver or NVRTC is missing. It starts neither, so the process may
/// still fork children that use the GPU.
void check_cuda_installed();

/// Throws UserError unless the device `API[:INDEX]` exists, and kernels can be compiled for it.
void check_usable(std::string_view name);

}  // namespace tw
