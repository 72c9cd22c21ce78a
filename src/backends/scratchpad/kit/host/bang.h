// The host's calls, in Cambricon's runtime.
#pragma once

#include <cnrt.h>

using Queue = cnrtQueue_t;

inline void open_card() { CALL(cnrtSetDevice(0)); }

inline Queue new_queue() {
  Queue queue = nullptr;
  CALL(cnrtQueueCreate(&queue));
  return queue;
}

inline char* allocate_on_card(size_t bytes) {
  void* memory = nullptr;
  CALL(cnrtMalloc(&memory, bytes));
  return static_cast<char*>(memory);
}

inline char* allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  CALL(cnrtHostMalloc(&memory, bytes));
  return static_cast<char*>(memory);
}

inline void upload_now(char* to, char* from, size_t bytes) {
  CALL(cnrtMemcpy(to, from, bytes, cnrtMemcpyHostToDev));
}

inline void upload(Queue queue, char* to, char* from, size_t bytes) {
  CALL(cnrtMemcpyAsync(to, from, bytes, queue, cnrtMemcpyHostToDev));
}

inline void download(Queue queue, char* to, char* from, size_t bytes) {
  CALL(cnrtMemcpyAsync(to, from, bytes, queue, cnrtMemcpyDevToHost));
}

inline void wait_for(Queue queue) { CALL(cnrtQueueSync(queue)); }
