#pragma once

// The part of MUSA's driver API that a project's host program calls. Unlike the fake GPU's header,
// it shares nothing with Tilewright, and has a type of its own for each handle and enumeration.

#include <stddef.h>

enum MUresult { MUSA_SUCCESS };
enum MUdevice_attribute {
  MU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
  MU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
  MU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
};
enum MUfunction_attribute { MU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES };

using MUdevice = int;
using MUdeviceptr = unsigned long long;
using MUcontext = struct ShimContext*;
using MUmodule = struct ShimModule*;
using MUfunction = struct ShimFunction*;
using MUstream = struct ShimStream*;

MUresult muInit(unsigned);
MUresult muDeviceGet(MUdevice*, int);
MUresult muDeviceGetAttribute(int*, MUdevice_attribute, MUdevice);
MUresult muDevicePrimaryCtxRetain(MUcontext*, MUdevice);
MUresult muCtxPushCurrent(MUcontext);
MUresult muStreamCreate(MUstream*, unsigned);
MUresult muStreamSynchronize(MUstream);
MUresult muMemAlloc(MUdeviceptr*, size_t);
MUresult muMemcpyHtoDAsync(MUdeviceptr, const void*, size_t, MUstream);
MUresult muMemcpyDtoHAsync(void*, MUdeviceptr, size_t, MUstream);
MUresult muModuleLoadData(MUmodule*, const void*);
MUresult muModuleGetFunction(MUfunction*, MUmodule, const char*);
MUresult muFuncSetAttribute(MUfunction, MUfunction_attribute, int);
MUresult muOccupancyMaxActiveBlocksPerMultiprocessor(int*, MUfunction, int, size_t);
MUresult muLaunchKernel(MUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, MUstream, void**, void**);
