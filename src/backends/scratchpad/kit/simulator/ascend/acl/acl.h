// The part of Huawei's ACL that emitted projects use.
#pragma once

#include <cstddef>

using aclrtStream = void*;
enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST };
enum aclrtMemcpyKind { ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST };

int aclInit(const char* configuration);
int aclrtSetDevice(int ordinal);
int aclrtCreateStream(aclrtStream* stream);
int aclrtSynchronizeStream(aclrtStream stream);
int aclrtMalloc(void** memory, size_t bytes, aclrtMemMallocPolicy policy);
int aclrtMallocHost(void** memory, size_t bytes);
int aclrtMemcpy(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind);
int aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind,
                     aclrtStream stream);
