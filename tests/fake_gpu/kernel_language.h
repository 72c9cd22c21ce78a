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

struct alignas(8) float2 {
  float x, y;
};
inline float2 make_float2(float x, float y) { return {x, y}; }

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

// What the printed kernels spell in PTX on a real device.

inline float float_of_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short half_of_float(float value) {
  return __builtin_bit_cast(unsigned short, _Float16(value));
}
inline unsigned tf32_of_float(float value) {
  return value != value ? 0x7fffe000 : (__builtin_bit_cast(unsigned, value) + 0x1000) & ~0x1fff;
}
inline unsigned halves_of_floats(float lower, float upper) {
  return half_of_float(lower) | unsigned{half_of_float(upper)} << 16;
}
inline unsigned bfloats_of_floats(float lower, float upper) {
  const auto rounded = [](float value) {
    const auto bits = __builtin_bit_cast(unsigned, value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return rounded(lower) | rounded(upper) << 16;
}

#define DYNAMIC_SHARED(name) float4* const name = (float4*)fake_machine->shared()
#define SHARED_ADDRESS(pointer) (unsigned)((char*)(pointer) - fake_machine->shared())
#define COPY_ASYNC(to, from, exists) fake_machine->copy_async(to, (exists) ? (from) : nullptr)
#define COMMIT_COPIES fake_machine->commit_copies()
#define WAIT_FOR_COPIES(pending) fake_machine->wait_for_copies(pending)
#define LOAD_MATRICES(transposed, words, from) \
  fake_machine->load_matrices(sizeof(transposed) > 1, words, from)
#define MMA(name, SUM, c, a, b0, b1) fake_machine->mma(name, c, a, b0, b1)
