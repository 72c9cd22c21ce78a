#pragma once

// What mcc declares before a kernel's source, as far as ours may use it, for clang's CUDA mode. It
// leaves out shuffles and float16, which our MUSA targets must do without.

// mcc includes the host's own library too, so our names must not collide with it.
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Source that hides NVIDIA's instructions behind this macro must see none of them.
#undef __CUDA_ARCH__

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __forceinline__ __inline__ __attribute__((always_inline))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))

struct uint3 {
  unsigned x, y, z;
};
extern const __device__ uint3 threadIdx, blockIdx;

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
__device__ float2 make_float2(float, float);
__device__ float4 make_float4(float, float, float, float);

// Clang knows __syncthreads by itself.
__device__ void __threadfence();

// With several overloads, an argument of no exact type is ambiguous, as it would be with the SDK.
#define SHIM_ATOMICS(T)          \
  __device__ T atomicAdd(T*, T); \
  __device__ T atomicCAS(T*, T, T);
SHIM_ATOMICS(int)
SHIM_ATOMICS(unsigned)
SHIM_ATOMICS(unsigned long long)

__device__ float __int_as_float(int);
__device__ int __float_as_int(float);
__device__ double __longlong_as_double(long long);
__device__ long long __double_as_longlong(double);

#define SHIM_MATH(name, LIST)            \
  __device__ float name##f(LIST(float)); \
  __device__ float name(LIST(float));    \
  __device__ double name(LIST(double));
#define SHIM_ONE(T) T
#define SHIM_TWO(T) T, T
#define SHIM_THREE(T) T, T, T
#define SHIM_UNARY(a, b, c, d, e) \
  SHIM_MATH(a, SHIM_ONE)          \
  SHIM_MATH(b, SHIM_ONE) SHIM_MATH(c, SHIM_ONE) SHIM_MATH(d, SHIM_ONE) SHIM_MATH(e, SHIM_ONE)

SHIM_UNARY(sqrt, floor, ceil, rint, trunc)
SHIM_UNARY(exp, log, tanh, erf, expm1)
SHIM_UNARY(log1p, erfc, lgamma, sin, cos)
SHIM_UNARY(tan, asin, acos, atan, sinh)
SHIM_UNARY(cosh, asinh, acosh, atanh, fabs)
SHIM_MATH(fmod, SHIM_TWO)
SHIM_MATH(pow, SHIM_TWO)
SHIM_MATH(atan2, SHIM_TWO)
SHIM_MATH(fma, SHIM_THREE)
