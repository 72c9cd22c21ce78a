#pragma once

// What CUDA and MUSA add to C++, as far as the printed kernels use it. The driver puts this in
// front of them and gives the whole to the host's compiler. It includes no library header, for
// speed.

#include "blocks.h"

extern "C" {
const fake_gpu::Machine* fake_machine;
}

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static thread_local

struct FakeIndex {
  unsigned x;
};
#define threadIdx (FakeIndex{fake_machine->thread()})
#define blockIdx (FakeIndex{fake_machine->block()})
#define __syncthreads() fake_machine->barrier(__LINE__)
#define __threadfence() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#define __shfl_xor_sync(mask, value, distance) fake_machine->shuffle(value, distance)
#define PAUSE fake_machine->pause()

#define atomicAdd(address, value) __atomic_fetch_add(address, value, __ATOMIC_RELAXED)
#define atomicCAS __sync_val_compare_and_swap

struct alignas(16) float4 {
  float x, y, z, w;
};
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }

#define FAKE_MATH(name, ...)                    \
  extern "C" float name##f(__VA_ARGS__(float)); \
  extern "C" double name(__VA_ARGS__(double));
#define FAKE_ONE(T) T
#define FAKE_TWO(T) T, T
#define FAKE_THREE(T) T, T, T
#define FAKE_UNARY(a, b, c, d, e) \
  FAKE_MATH(a, FAKE_ONE)          \
  FAKE_MATH(b, FAKE_ONE) FAKE_MATH(c, FAKE_ONE) FAKE_MATH(d, FAKE_ONE) FAKE_MATH(e, FAKE_ONE)

FAKE_UNARY(sqrt, floor, ceil, rint, trunc)
FAKE_UNARY(exp, log, tanh, erf, expm1)
FAKE_UNARY(log1p, erfc, lgamma, sin, cos)
FAKE_UNARY(tan, asin, acos, atan, sinh)
FAKE_UNARY(cosh, asinh, acosh, atanh, fabs)
FAKE_MATH(fmod, FAKE_TWO)
FAKE_MATH(pow, FAKE_TWO)
FAKE_MATH(atan2, FAKE_TWO)
FAKE_MATH(fma, FAKE_THREE)

// Tensor cores, after the tables of NVIDIA's PTX manual. The kernels define MMA_TERMS_IN_WORD.

inline float tf32_word(float value) {
  return value != value ? value : __int_as_float((__float_as_int(value) + 0x1000) & ~0x1fff);
}

struct FakeHalves {
  _Float16 terms[2];
};
inline float f16_word(float low, float high) {
  return __builtin_bit_cast(float, FakeHalves{{_Float16(low), _Float16(high)}});
}

struct FakeOperands {
  float a[4];
  float b[2];
};

/// Adds to `sums` the rows `lane / 4` and 8 more, at the columns `lane % 4 * 2` and 1 more.
inline void fake_mma(int terms_in_word, float* const (&sums)[4], const FakeOperands& own) {
  static thread_local FakeOperands offered[1024];
  const unsigned lane = threadIdx.x % 32;
  FakeOperands* const warp = offered + (threadIdx.x - lane);
  const auto term = [&](float word, int part) {
    return terms_in_word == 1 ? word : float(__builtin_bit_cast(FakeHalves, word).terms[part]);
  };
  warp[lane] = own;
  __syncthreads();
  for (unsigned i = 0; i < 4; ++i) {
    for (unsigned word = 0; word < 8; ++word) {
      const float a = warp[lane / 4 * 4 + word % 4].a[word / 4 * 2 + i / 2];
      const float b = warp[(lane % 4 * 2 + i % 2) * 4 + word % 4].b[word / 4];
      for (int part = 0; part < terms_in_word; ++part) *sums[i] += term(a, part) * term(b, part);
    }
  }
  __syncthreads();
}
#define MMA(c0, c1, c2, c3, a0, a1, a2, a3, b0, b1) \
  fake_mma(MMA_TERMS_IN_WORD, {&c0, &c1, &c2, &c3}, {{a0, a1, a2, a3}, {b0, b1}})
