#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

// The part of OpenCL 1.2 that is used, declared here so that building needs no SDK. A test compares
// every type and number with the Khronos headers.

// These have the names that the headers give them, which makes the function types equal.
struct _cl_platform_id;
struct _cl_device_id;
struct _cl_context;
struct _cl_command_queue;
struct _cl_mem;
struct _cl_program;
struct _cl_kernel;
struct _cl_event;

namespace tw::cl {

using Status = int32_t;
using Platform = _cl_platform_id*;
using DeviceId = _cl_device_id*;
using Context = _cl_context*;
using Queue = _cl_command_queue*;
using Memory = _cl_mem*;
using Program = _cl_program*;
using Kernel = _cl_kernel*;
using Event = _cl_event*;

// X(our name, the header's name, value)
#define TW_OPENCL_CONSTANTS(X)                                         \
  X(kSuccess, CL_SUCCESS, 0)                                           \
  X(kDeviceGone, CL_DEVICE_NOT_AVAILABLE, -2)                          \
  X(kNoDeviceMemory, CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)             \
  X(kOutOfResources, CL_OUT_OF_RESOURCES, -5)                          \
  X(kNoHostMemory, CL_OUT_OF_HOST_MEMORY, -6)                          \
  X(kBuildFailure, CL_BUILD_PROGRAM_FAILURE, -11)                      \
  X(kCommandFailed, CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, -14) \
  X(kInvalidQueue, CL_INVALID_COMMAND_QUEUE, -36)                      \
  X(kInvalidBinary, CL_INVALID_BINARY, -42)                            \
  X(kInvalidBufferSize, CL_INVALID_BUFFER_SIZE, -61)                   \
  X(kTypeCpu, CL_DEVICE_TYPE_CPU, 2)                                   \
  X(kTypeAll, CL_DEVICE_TYPE_ALL, 0xFFFFFFFF)                          \
  X(kDeviceType, CL_DEVICE_TYPE, 0x1000)                               \
  X(kComputeUnits, CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002)                \
  X(kMaxWorkGroupSize, CL_DEVICE_MAX_WORK_GROUP_SIZE, 0x1004)          \
  X(kSingleConfig, CL_DEVICE_SINGLE_FP_CONFIG, 0x101B)                 \
  X(kGlobalMemorySize, CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F)              \
  X(kLocalMemorySize, CL_DEVICE_LOCAL_MEM_SIZE, 0x1023)                \
  X(kDeviceName, CL_DEVICE_NAME, 0x102B)                               \
  X(kDriverVersion, CL_DRIVER_VERSION, 0x102D)                         \
  X(kDeviceVersion, CL_DEVICE_VERSION, 0x102F)                         \
  X(kDeviceExtensions, CL_DEVICE_EXTENSIONS, 0x1030)                   \
  X(kRoundedDivision, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 1 << 7)     \
  X(kQueueProfiling, CL_QUEUE_PROFILING_ENABLE, 2)                     \
  X(kReadWrite, CL_MEM_READ_WRITE, 1)                                  \
  X(kAllocateOnHost, CL_MEM_ALLOC_HOST_PTR, 1 << 4)                    \
  X(kMapReadWrite, CL_MAP_READ | CL_MAP_WRITE, 3)                      \
  X(kBinarySizes, CL_PROGRAM_BINARY_SIZES, 0x1165)                     \
  X(kBinaries, CL_PROGRAM_BINARIES, 0x1166)                            \
  X(kBuildLog, CL_PROGRAM_BUILD_LOG, 0x1183)                           \
  X(kCommandStart, CL_PROFILING_COMMAND_START, 0x1282)                 \
  X(kCommandEnd, CL_PROFILING_COMMAND_END, 0x1283)

#define TW_DEFINE(name, theirs, value) inline constexpr auto name = value;
TW_OPENCL_CONSTANTS(TW_DEFINE)
#undef TW_DEFINE

// X(name without `cl`, type)
#define TW_OPENCL_FUNCTIONS(X)                                                                    \
  X(GetPlatformIDs, Status(uint32_t, Platform*, uint32_t*))                                       \
  X(GetDeviceIDs, Status(Platform, uint64_t, uint32_t, DeviceId*, uint32_t*))                     \
  X(GetDeviceInfo, Status(DeviceId, uint32_t, size_t, void*, size_t*))                            \
  X(CreateContext, Context(const intptr_t*, uint32_t, const DeviceId*,                            \
                           void (*)(const char*, const void*, size_t, void*), void*, Status*))    \
  X(ReleaseContext, Status(Context))                                                              \
  X(CreateCommandQueue, Queue(Context, DeviceId, uint64_t, Status*))                              \
  X(ReleaseCommandQueue, Status(Queue))                                                           \
  X(CreateBuffer, Memory(Context, uint64_t, size_t, void*, Status*))                              \
  X(ReleaseMemObject, Status(Memory))                                                             \
  X(CreateProgramWithSource, Program(Context, uint32_t, const char**, const size_t*, Status*))    \
  X(CreateProgramWithBinary, Program(Context, uint32_t, const DeviceId*, const size_t*,           \
                                     const unsigned char**, Status*, Status*))                    \
  X(GetProgramInfo, Status(Program, uint32_t, size_t, void*, size_t*))                            \
  X(BuildProgram,                                                                                 \
    Status(Program, uint32_t, const DeviceId*, const char*, void (*)(Program, void*), void*))     \
  X(GetProgramBuildInfo, Status(Program, DeviceId, uint32_t, size_t, void*, size_t*))             \
  X(ReleaseProgram, Status(Program))                                                              \
  X(CreateKernel, Kernel(Program, const char*, Status*))                                          \
  X(SetKernelArg, Status(Kernel, uint32_t, size_t, const void*))                                  \
  X(ReleaseKernel, Status(Kernel))                                                                \
  X(EnqueueWriteBuffer,                                                                           \
    Status(Queue, Memory, uint32_t, size_t, size_t, const void*, uint32_t, const Event*, Event*)) \
  X(EnqueueReadBuffer,                                                                            \
    Status(Queue, Memory, uint32_t, size_t, size_t, void*, uint32_t, const Event*, Event*))       \
  X(EnqueueCopyBuffer,                                                                            \
    Status(Queue, Memory, Memory, size_t, size_t, size_t, uint32_t, const Event*, Event*))        \
  X(EnqueueCopyBufferRect,                                                                        \
    Status(Queue, Memory, Memory, const size_t*, const size_t*, const size_t*, size_t, size_t,    \
           size_t, size_t, uint32_t, const Event*, Event*))                                       \
  X(EnqueueFillBuffer,                                                                            \
    Status(Queue, Memory, const void*, size_t, size_t, size_t, uint32_t, const Event*, Event*))   \
  X(EnqueueMapBuffer, void*(Queue, Memory, uint32_t, uint64_t, size_t, size_t, uint32_t,          \
                            const Event*, Event*, Status*))                                       \
  X(EnqueueUnmapMemObject, Status(Queue, Memory, void*, uint32_t, const Event*, Event*))          \
  X(EnqueueNDRangeKernel, Status(Queue, Kernel, uint32_t, const size_t*, const size_t*,           \
                                 const size_t*, uint32_t, const Event*, Event*))                  \
  X(GetEventProfilingInfo, Status(Event, uint32_t, size_t, void*, size_t*))                       \
  X(ReleaseEvent, Status(Event))                                                                  \
  X(Flush, Status(Queue))                                                                         \
  X(Finish, Status(Queue))

struct Api {
  /// Opens the ICD loader. Throws UserError.
  Api();

#define TW_DECLARE(name, ...) std::add_pointer_t<__VA_ARGS__> name = nullptr;
  TW_OPENCL_FUNCTIONS(TW_DECLARE)
#undef TW_DECLARE
};

/// Throws UserError unless `status` is success. `device` is as in `opencl:0`.
void check(Status status, const char* call, const std::string& device);

}  // namespace tw::cl
