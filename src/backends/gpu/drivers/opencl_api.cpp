#include "backends/gpu/drivers/opencl_api.h"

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
  if (status == kNoDeviceMemory || status == kNoHostMemory || status == kInvalidBufferSize) {
    throw UserError(cat(device, " is out of memory: ", failure),
                    "use a smaller batch, or stop other programs that use the device");
  }
  throw UserError(cat(device, ": ", failure),
                  status == kOutOfResources
                      ? "use a smaller batch or a lower -O level, or --device cpu"
                      : "check the device's driver, or use --device cpu");
}

}  // namespace tw::cl
