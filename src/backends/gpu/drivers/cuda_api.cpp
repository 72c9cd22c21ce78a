#include "backends/gpu/drivers/cuda_api.h"

#include "backends/gpu/drivers/device.h"
#include "backends/gpu/drivers/fork.h"
#include "backends/gpu/drivers/shared_library.h"
#include "base/error.h"

namespace tw::cu {
namespace {

DeviceFailure meaning_of(Status status) {
  // These are all the ways in which a kernel can crash. The context is unusable afterwards.
  if (status >= kStackError && status <= kLaunchFailed) return DeviceFailure::Lost;
  switch (status) {
    case kOutOfMemory: return DeviceFailure::OutOfMemory;
    case kNoBinaryForGpu: return DeviceFailure::WrongArchitecture;
    case kInvalidImage:
    case kInvalidSource:
    case kCodeTooNew: return DeviceFailure::BadBinary;
    case kEccError:
    case kLinkError:
    case kContainedError:
    case kIllegalAddress:
    case kLaunchTimeout:
    case kContextDestroyed:
    case kFailedAssertion: return DeviceFailure::Lost;
    default: return DeviceFailure::Other;
  }
}

}  // namespace

SharedLibrary open_driver_library(const std::string& name) {
  return name == "cuda"
             ? SharedLibrary("the CUDA driver", "TILEWRIGHT_CUDA_LIBRARY", {"libcuda.so.1"},
                             "install NVIDIA's driver")
             : SharedLibrary("the MUSA driver", "TILEWRIGHT_MUSA_LIBRARY",
                             {"libmusa.so.1", "libmusa.so", "/usr/local/musa/lib/libmusa.so"},
                             "install Moore Threads' driver and the MUSA SDK");
}

Api::Api(std::string api) : name(std::move(api)) {
  refuse_inherited_driver(name);
  const SharedLibrary library = open_driver_library(name);
  const std::string prefix = name.substr(0, 2);
#define TW_BIND(function, suffix, ...) library.bind(function, prefix + #function #suffix);
  TW_CUDA_FUNCTIONS(TW_BIND)
#define TW_FIND(function, suffix, ...) \
  has_graphs = has_graphs && library.find(prefix + #function #suffix) != nullptr;
  TW_CUDA_GRAPH_FUNCTIONS(TW_FIND)
  if (has_graphs) {
    TW_CUDA_GRAPH_FUNCTIONS(TW_BIND)
  }
  if (name == "cuda") {
    TW_CUDA_SHARING_FUNCTIONS(TW_BIND)
  }
#undef TW_FIND
#undef TW_BIND
  check(Init(0), "Init", name);
  note_driver_started(name);
}

void Api::check(Status status, const char* call, const std::string& device) const {
  if (status == kSuccess) return;
  const char* word = nullptr;
  if (GetErrorName(status, &word) != kSuccess || word == nullptr) word = "an unknown error";
  const std::string failure =
      cat(name.substr(0, 2), call, " failed with ", word, " (", status, ')');
  switch (status) {
    case kDeviceUnavailable:
      throw UserError(cat(device, " is busy or unavailable: ", failure),
                      "check whether another process has it in exclusive mode");
    case kNoDevice:
      throw UserError(cat("the ", name, " driver finds no device: ", failure),
                      "check that a card is installed and visible to this process");
    default: throw_device_failure(meaning_of(status), device, failure);
  }
}

}  // namespace tw::cu
