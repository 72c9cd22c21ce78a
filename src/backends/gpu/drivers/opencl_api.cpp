#include "backends/gpu/drivers/opencl_api.h"

#include "backends/gpu/drivers/device.h"
#include "backends/gpu/drivers/fork.h"
#include "backends/gpu/drivers/shared_library.h"
#include "base/error.h"

namespace tw::cl {

Api::Api() {
  refuse_inherited_driver("opencl");
  const SharedLibrary library("the OpenCL loader", "TILEWRIGHT_OPENCL_LIBRARY",
                              {"libOpenCL.so.1", "libOpenCL.so"},
                              "install ocl-icd-libopencl1 and your device's OpenCL driver");
#define TW_BIND(name, ...) library.bind(name, "cl" #name);
  TW_OPENCL_FUNCTIONS(TW_BIND)
#undef TW_BIND
  note_driver_started("opencl");
}

void check(Status status, const char* call, const std::string& device) {
  if (status == kSuccess) return;
  const std::string failure = cat(call, " failed with OpenCL error ", status);
  switch (status) {
    case kNoDeviceMemory:
    case kNoHostMemory:
    case kInvalidBufferSize: throw_device_failure(DeviceFailure::OutOfMemory, device, failure);
    // OpenCL has no status for a lost device. Our queues are valid until a driver takes them away.
    case kDeviceGone:
    case kCommandFailed:
    case kInvalidQueue: throw_device_failure(DeviceFailure::Lost, device, failure);
    case kInvalidBinary: throw_device_failure(DeviceFailure::WrongArchitecture, device, failure);
    case kOutOfResources:
      throw OutOfDeviceMemory(cat(device, " is out of memory or other resources: ", failure),
                              "use a smaller batch or a lower -O level, or --device cpu");
    default: throw_device_failure(DeviceFailure::Other, device, failure);
  }
}

}  // namespace tw::cl
