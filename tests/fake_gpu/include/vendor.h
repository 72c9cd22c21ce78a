#pragma once

// What a standalone project needs of a vendor's header, spelt as the includer says.

#include "backends/gpu/drivers/cuda_api.h"

using namespace tw::cu;

using FAKE_TYPE(device) = int;
using FAKE_TYPE(deviceptr) = Address;
using FAKE_TYPE(context) = Context;
using FAKE_TYPE(module) = Module;
using FAKE_TYPE(function) = Function;
using FAKE_TYPE(stream) = Stream;

constexpr int FAKE_TYPE(_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) = kMajor;
constexpr int FAKE_TYPE(_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) = kMinor;
constexpr int FAKE_TYPE(_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) = kMultiprocessors;
constexpr int FAKE_TYPE(_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) = kMostDynamicShared;

#define FAKE_DECLARE(name, suffix, ...) \
  extern "C" Status FAKE_API(name)(__VA_ARGS__) __asm__(FAKE_PREFIX #name #suffix);
TW_CUDA_FUNCTIONS(FAKE_DECLARE)
