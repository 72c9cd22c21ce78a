// The host's calls, in Huawei's ACL.
#pragma once

#include <acl/acl.h>

using Queue = aclrtStream;

inline void open_card() {
  CALL(aclInit(nullptr));
  CALL(aclrtSetDevice(0));
}

inline Queue new_queue() {
  Queue queue = nullptr;
  CALL(aclrtCreateStream(&queue));
  return queue;
}

inline char* allocate_on_card(size_t bytes) {
  void* memory = nullptr;
  CALL(aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  return static_cast<char*>(memory);
}

inline char* allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  CALL(aclrtMallocHost(&memory, bytes));
  return static_cast<char*>(memory);
}

inline void upload_now(char* to, char* from, size_t bytes) {
  CALL(aclrtMemcpy(to, bytes, from, bytes, ACL_MEMCPY_HOST_TO_DEVICE));
}

inline void upload(Queue queue, char* to, char* from, size_t bytes) {
  CALL(aclrtMemcpyAsync(to, bytes, from, bytes, ACL_MEMCPY_HOST_TO_DEVICE, queue));
}

inline void download(Queue queue, char* to, char* from, size_t bytes) {
  CALL(aclrtMemcpyAsync(to, bytes, from, bytes, ACL_MEMCPY_DEVICE_TO_HOST, queue));
}

inline void wait_for(Queue queue) { CALL(aclrtSynchronizeStream(queue)); }
