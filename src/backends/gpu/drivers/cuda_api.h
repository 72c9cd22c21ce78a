#pragma once

#include <cstddef>
#include <string>

#include "backends/gpu/drivers/shared_library.h"

// The part of CUDA's driver API that is used, declared here so that building needs no SDK. MUSA's
// has the same functions and numbers, with `mu` for `cu`.

// These have the names that cuda.h gives them.
struct CUctx_st;
struct CUmod_st;
struct CUfunc_st;
struct CUstream_st;
struct CUevent_st;
struct CUgraph_st;
struct CUgraphExec_st;

namespace tw::cu {

using Status = int;
using Address = unsigned long long;
using Context = CUctx_st*;
using Module = CUmod_st*;
using Function = CUfunc_st*;
using Stream = CUstream_st*;
using Event = CUevent_st*;
using Graph = CUgraph_st*;
using GraphExec = CUgraphExec_st*;

/// CUDA_MEMCPY2D.
struct Copy2D {
  struct Side {
    size_t x_bytes = 0;
    size_t y = 0;
    int memory_type = 0;
    const void* host = nullptr;
    Address device = 0;
    void* array = nullptr;
    size_t pitch = 0;
  };
  Side from;
  Side to;
  size_t width_bytes = 0;
  size_t height = 0;
};

// X(our name, the header's name, value)
#define TW_CUDA_CONSTANTS(X)                                                \
  X(kSuccess, CUDA_SUCCESS, 0)                                              \
  X(kInvalidValue, CUDA_ERROR_INVALID_VALUE, 1)                             \
  X(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY, 2)                              \
  X(kDeviceUnavailable, CUDA_ERROR_DEVICE_UNAVAILABLE, 46)                  \
  X(kNoDevice, CUDA_ERROR_NO_DEVICE, 100)                                   \
  X(kInvalidImage, CUDA_ERROR_INVALID_IMAGE, 200)                           \
  X(kNoBinaryForGpu, CUDA_ERROR_NO_BINARY_FOR_GPU, 209)                     \
  X(kEccError, CUDA_ERROR_ECC_UNCORRECTABLE, 214)                           \
  X(kLinkError, CUDA_ERROR_NVLINK_UNCORRECTABLE, 220)                       \
  X(kCodeTooNew, CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)                   \
  X(kContainedError, CUDA_ERROR_CONTAINED, 226)                             \
  X(kInvalidSource, CUDA_ERROR_INVALID_SOURCE, 300)                         \
  X(kIllegalAddress, CUDA_ERROR_ILLEGAL_ADDRESS, 700)                       \
  X(kLaunchTimeout, CUDA_ERROR_LAUNCH_TIMEOUT, 702)                         \
  X(kContextDestroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED, 709)                \
  X(kFailedAssertion, CUDA_ERROR_ASSERT, 710)                               \
  X(kStackError, CUDA_ERROR_HARDWARE_STACK_ERROR, 714)                      \
  X(kLaunchFailed, CUDA_ERROR_LAUNCH_FAILED, 719)                           \
  X(kMaxThreads, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)              \
  X(kSharedBytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 8)       \
  X(kWarpSize, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 10)                           \
  X(kMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)         \
  X(kMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)               \
  X(kMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)               \
  X(kCooperativeLaunch, CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 95)         \
  X(kMostDynamicShared, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
  X(kDeviceMemory, CU_MEMORYTYPE_DEVICE, 2)                                 \
  X(kPointerDevice, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                 \
  X(kNonBlocking, CU_STREAM_NON_BLOCKING, 1)                                \
  X(kCaptureRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED, 2)

#define TW_DEFINE(name, theirs, value) inline constexpr int name = value;
TW_CUDA_CONSTANTS(TW_DEFINE)
#undef TW_DEFINE

// X(name without `cu`, the suffix of its symbol, parameters). Each returns a Status.
#define TW_CUDA_FUNCTIONS(X)                                                              \
  X(Init, , unsigned)                                                                     \
  X(GetErrorName, , Status, const char**)                                                 \
  X(DeviceGetCount, , int*)                                                               \
  X(DeviceGet, , int*, int)                                                               \
  X(DeviceGetName, , char*, int, int)                                                     \
  X(DeviceGetAttribute, , int*, int, int)                                                 \
  X(DeviceTotalMem, _v2, size_t*, int)                                                    \
  X(DevicePrimaryCtxRetain, , Context*, int)                                              \
  X(DevicePrimaryCtxRelease, _v2, int)                                                    \
  X(CtxPushCurrent, _v2, Context)                                                         \
  X(CtxPopCurrent, _v2, Context*)                                                         \
  X(ModuleLoadData, , Module*, const void*)                                               \
  X(ModuleUnload, , Module)                                                               \
  X(ModuleGetFunction, , Function*, Module, const char*)                                  \
  X(OccupancyMaxActiveBlocksPerMultiprocessor, , int*, Function, int, size_t)             \
  X(FuncSetAttribute, , Function, int, int)                                               \
  X(MemAlloc, _v2, Address*, size_t)                                                      \
  X(MemFree, _v2, Address)                                                                \
  X(MemHostAlloc, , void**, size_t, unsigned)                                             \
  X(MemFreeHost, , void*)                                                                 \
  X(MemcpyHtoDAsync, _v2, Address, const void*, size_t, Stream)                           \
  X(MemcpyDtoHAsync, _v2, void*, Address, size_t, Stream)                                 \
  X(MemcpyDtoDAsync, _v2, Address, Address, size_t, Stream)                               \
  X(Memcpy2DAsync, _v2, const Copy2D*, Stream)                                            \
  X(MemsetD8Async, , Address, unsigned char, size_t, Stream)                              \
  X(StreamCreate, , Stream*, unsigned)                                                    \
  X(StreamDestroy, _v2, Stream)                                                           \
  X(StreamSynchronize, , Stream)                                                          \
  X(LaunchKernel, , Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, Stream, void**, void**)                                                     \
  X(EventCreate, , Event*, unsigned)                                                      \
  X(EventDestroy, _v2, Event)                                                             \
  X(EventRecord, , Event, Stream)                                                         \
  X(EventElapsedTime, , float*, Event, Event)

// A driver may lack these.
#define TW_CUDA_GRAPH_FUNCTIONS(X)                                      \
  X(StreamBeginCapture, _v2, Stream, int)                               \
  X(StreamEndCapture, , Stream, Graph*)                                 \
  X(GraphInstantiateWithFlags, , GraphExec*, Graph, unsigned long long) \
  X(GraphDestroy, , Graph)                                              \
  X(GraphExecDestroy, , GraphExec)                                      \
  X(GraphLaunch, , GraphExec, Stream)

// For sharing memory and streams with other libraries. They are not asked of MUSA.
#define TW_CUDA_SHARING_FUNCTIONS(X)            \
  X(CtxSynchronize, , )                         \
  X(PointerGetAttribute, , void*, int, Address) \
  X(StreamIsCapturing, , Stream, int*)

/// The driver of `cuda` or `musa`, not yet started. Throws UserError.
[[nodiscard]] SharedLibrary open_driver_library(const std::string& name);

struct Api {
  /// Opens the driver of `cuda` or `musa`, and starts it. Throws UserError.
  explicit Api(std::string name);

  /// Throws UserError unless `status` is success. `device` is as in `cuda:0`.
  void check(Status status, const char* call, const std::string& device) const;

  std::string name;
  bool has_graphs = true;

#define TW_DECLARE(function, suffix, ...) Status (*function)(__VA_ARGS__) = nullptr;
  TW_CUDA_FUNCTIONS(TW_DECLARE)
  TW_CUDA_GRAPH_FUNCTIONS(TW_DECLARE)
  TW_CUDA_SHARING_FUNCTIONS(TW_DECLARE)
#undef TW_DECLARE
};

}  // namespace tw::cu
