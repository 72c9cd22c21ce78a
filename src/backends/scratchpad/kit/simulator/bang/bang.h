// The part of BANG C that emitted projects use.
#pragma once

#include "cnrt.h"

#define __mlu_global__
#define __mlu_func__ static inline
#define SIM_SPACE_nram sim::kLocal
#define SIM_SPACE_wram sim::kWeights
#define SIM_SPACE_mlu_shared sim::kShared
#define SIM_ARRAY(space, type, name, count) \
  type* const name = static_cast<type*>(sim::declare(SIM_SPACE_##space, sizeof(type) * (count)))

// A Union1 launch has a cluster along x.
#define taskId sim::task().id
#define taskDim sim::task().count
#define taskIdY (taskId / sim::kChip.cluster_cores)
#define taskDimY (taskDim / sim::kChip.cluster_cores)
#define coreId sim::task().core

enum mluMemcpyDirection_t {
  GDRAM2NRAM,
  NRAM2GDRAM,
  NRAM2NRAM,
  GDRAM2SRAM,
  SRAM2NRAM,
  NRAM2WRAM,
};

bool __is_mpu();
void __sync();
void __sync_io();
void __sync_move();
void __sync_compute();
void __sync_cluster();
void __sync_all();

void __memcpy(void* to, const void* from, int bytes, mluMemcpyDirection_t direction,
              int to_stride = 0, int from_stride = 0, int further_rows = 0);
void __memcpy_async(void* to, const void* from, int bytes, mluMemcpyDirection_t direction,
                    int to_stride = 0, int from_stride = 0, int further_rows = 0);

void __bang_add(float* to, const float* a, const float* b, int count);
void __bang_sub(float* to, const float* a, const float* b, int count);
void __bang_mul(float* to, const float* a, const float* b, int count);
void __bang_div(float* to, const float* a, const float* b, int count);
void __bang_maxequal(float* to, const float* a, const float* b, int count);
void __bang_minequal(float* to, const float* a, const float* b, int count);
void __bang_add_scalar(float* to, const float* a, float b, int count);
void __bang_mul_scalar(float* to, const float* a, float b, int count);
void __bang_maxeq_scalar(float* to, const float* a, float b, int count);
void __bang_mineq_scalar(float* to, const float* a, float b, int count);
void __bang_cycle_add(float* to, const float* a, const float* b, int count, int b_count);
void __bang_cycle_mul(float* to, const float* a, const float* b, int count, int b_count);
void __bang_abs(float* to, const float* a, int count);
void __bang_sqrt(float* to, const float* a, int count);
void __bang_pow2(float* to, const float* a, int count);
void __bang_write_value(float* to, int count, float value);
float __bang_sum(const float* a, int count);
void __bang_argmax(float* to, const float* a, int count);
void __bang_transpose(float* to, const float* a, int rows, int columns);
void __bang_reshape_filter(float* to, const float* filter, int n, int h, int w, int c);
void __bang_matmul(float* to, const float* a, const float* b, int m, int k, int n);
