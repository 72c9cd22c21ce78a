// An OpenCL loader that passes every call on to the real one. It notes each in FAKE_GPU_LOG, and
// fails those that FAKE_GPU_FAIL names, as in clFinish:-36.

#include <dlfcn.h>

#include <tuple>

#include "backends/gpu/drivers/opencl_api.h"
#include "driver.h"

namespace fake_gpu::cl {

using namespace tw::cl;

template <const char* kName, typename Function>
struct Forwarded;

template <const char* kName, typename Result, typename... Parameters>
struct Forwarded<kName, Result(Parameters...)> {
  static Result call(Parameters... arguments) {
    static void* const real = dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), kName);
    note(kName);
    const int failure = injected_failure(kName);
    if (failure == 0) return reinterpret_cast<Result (*)(Parameters...)>(real)(arguments...);
    if constexpr (std::is_pointer_v<Result>) {
      *std::get<sizeof...(Parameters) - 1>(std::tuple(arguments...)) = failure;
      return nullptr;
    } else {
      return failure;
    }
  }
};

#pragma GCC visibility push(default)

#define FAKE_CL_EXPORT(name, ...)                                                            \
  static constexpr char kNameOf##name[] = "cl" #name;                                        \
  extern "C" auto resolveCl##name() { return &Forwarded<kNameOf##name, __VA_ARGS__>::call; } \
  extern "C" [[gnu::ifunc("resolveCl" #name)]] std::type_identity_t<__VA_ARGS__> cl##name;
TW_OPENCL_FUNCTIONS(FAKE_CL_EXPORT)

#pragma GCC visibility pop

}  // namespace fake_gpu::cl
