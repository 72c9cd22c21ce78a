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

#define SIM_CAST(type) (type)

using half = sim::Half;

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
void __sync_compute();
void __sync_cluster();
void __sync_all_ipu();
void sim_sync_instruction();

void __memcpy(void* to, const void* from, int bytes, mluMemcpyDirection_t direction,
              int to_stride = 0, int from_stride = 0, int further_rows = 0);
void __memcpy_async(void* to, const void* from, int bytes, mluMemcpyDirection_t direction,
                    int to_stride = 0, int from_stride = 0, int further_rows = 0);

#define SIM_ARITHMETIC(T)                                    \
  void __bang_write_value(T* to, int count, T value);        \
  void __bang_add(T* to, const T* a, const T* b, int count); \
  void __bang_sub(T* to, const T* a, const T* b, int count); \
  void __bang_mul(T* to, const T* a, const T* b, int count); \
  void __bang_add_scalar(T* to, const T* a, T b, int count); \
  void __bang_mul_scalar(T* to, const T* a, T b, int count);
SIM_ARITHMETIC(float)
SIM_ARITHMETIC(int32_t)

void __bang_div(float* to, const float* a, const float* b, int count);
void __bang_maxequal(float* to, const float* a, const float* b, int count);
void __bang_minequal(float* to, const float* a, const float* b, int count);
void __bang_eq(float* to, const float* a, const float* b, int count);
void __bang_le(float* to, const float* a, const float* b, int count);
void __bang_gt(float* to, const float* a, const float* b, int count);
void __bang_maxeq_scalar(float* to, const float* a, float b, int count);
void __bang_mineq_scalar(float* to, const float* a, float b, int count);
void __bang_cycle_add(float* to, const float* a, const float* b, int count, int b_count);
void __bang_cycle_mul(float* to, const float* a, const float* b, int count, int b_count);
void __bang_abs(float* to, const float* a, int count);
void __bang_active_abs(float* to, const float* a, int count);
void __bang_not(float* to, const float* a, int count);
void __bang_recip(float* to, const float* a, int count);
void __bang_sqrt(float* to, const float* a, int count);
void __bang_floor(float* to, const float* a, int count);
void __bang_pow2(float* to, const float* a, int count);
void __bang_log2(float* to, const float* a, int count);

#define SIM_BIT_OPERATIONS(T)                                 \
  void __bang_band(T* to, const T* a, const T* b, int count); \
  void __bang_bor(T* to, const T* a, const T* b, int count);  \
  void __bang_bxor(T* to, const T* a, const T* b, int count); \
  void __bang_bnot(T* to, const T* a, int count);
SIM_BIT_OPERATIONS(char)
SIM_BIT_OPERATIONS(int8_t)

// A `position` scales by a power of two. Only 0 is emulated.
void __bang_half2float(float* to, const half* a, int count);
void __bang_float2half_rn(half* to, const float* a, int count);
void __bang_int82float(float* to, const int8_t* a, int count, int position);
void __bang_int322float_rn(float* to, const int32_t* a, int count, int position);
void __bang_float2int32_tz(int32_t* to, const float* a, int count, int position);

#define SIM_LAYOUTS(T)                                             \
  void __bang_transpose(T* to, const T* a, int rows, int columns); \
  void __bang_reshape_filter(T* to, const T* filter, int n, int h, int w, int c);
SIM_LAYOUTS(float)
SIM_LAYOUTS(half)
SIM_LAYOUTS(int8_t)

void __bang_matmul(float* to, const float* a, const float* b, int m, int k, int n);
void __bang_matmul(float* to, const half* a, const half* b, int m, int k, int n);
void __bang_conv(float* to, const int8_t* image, const int8_t* filter, int channels, int height,
                 int width, int filter_height, int filter_width, int stride_x, int stride_y,
                 int filters, int position);
