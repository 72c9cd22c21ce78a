// The part of Cambricon's runtime that emitted projects use.
#pragma once

#include <cstddef>

#include "machine.h"

using cnrtQueue_t = struct cnrtQueue*;
enum cnrtMemTransDir_t { cnrtMemcpyHostToDev, cnrtMemcpyDevToHost };
enum cnrtFunctionType_t {
  cnrtFuncTypeBlock = 0,
  cnrtFuncTypeUnion1 = 1,
  cnrtFuncTypeUnion2 = 2,
  cnrtFuncTypeUnion4 = 4,
  cnrtFuncTypeUnion8 = 8,
  cnrtFuncTypeUnion16 = 16,
};
struct cnrtDim3_t {
  int x, y, z;
};

int cnrtSetDevice(int ordinal);
int cnrtQueueCreate(cnrtQueue_t* queue);
int cnrtQueueSync(cnrtQueue_t queue);
int cnrtMalloc(void** memory, size_t bytes);
int cnrtHostMalloc(void** memory, size_t bytes);
int cnrtMemcpy(void* to, void* from, size_t bytes, cnrtMemTransDir_t direction);
int cnrtMemcpyAsync(void* to, void* from, size_t bytes, cnrtQueue_t queue,
                    cnrtMemTransDir_t direction);

void sim_launch(sim::CharKernel kernel, const char* name, cnrtDim3_t dim, cnrtFunctionType_t type,
                cnrtQueue_t queue, char* first, char* second, char* third);
