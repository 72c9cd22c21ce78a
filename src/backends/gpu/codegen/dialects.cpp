#include "backends/gpu/codegen/print_source.h"
#include "base/text.h"

namespace tw::gpu {
namespace {

// MUSA follows CUDA in all that is used here, but for shuffles, which its targets do without.
constexpr const char* kCudaMacros = R"(
#define ENTRY extern "C" __global__ __launch_bounds__(THREADS, RESIDENT)
#define DEVICE_FUNCTION static __device__ __forceinline__
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define SHARED
#define SHARED_ARRAY __shared__
#define RESTRICT __restrict__
#define THREAD_ID threadIdx.x
#define BLOCK_ID blockIdx.x
#define BARRIER __syncthreads()
#define FENCE __threadfence()
#define PEEK(counter) (*(volatile int*)(counter))
#define ATOMIC_ADD atomicAdd
#define ATOMIC_CAS atomicCAS
#define FLOAT4 make_float4
#define FMA fmaf
#define UNROLL _Pragma("unroll")
#define UNROLL_SOME _Pragma("unroll 8")
#define ROLLED _Pragma("unroll 1")
#define float_of_bits(bits) __int_as_float((int)(bits))
#define bits_of_float __float_as_int
#define double_of_bits(bits) __longlong_as_double((long long)(bits))
#define bits_of_double __double_as_longlong
)";

constexpr const char* kNvidiaMacros = R"(
#define SHUFFLE(value, distance) __shfl_xor_sync(0xffffffffU, value, distance)
// CUDA's lgammaf loses digits near the zeros of the function.
#define lgammaf(x) ((float)lgamma((double)(x)))
#ifdef __CUDA_ARCH__
// Each device function reads the thread's number anew. Otherwise the compiler hoists all that they
// derive from it out of the entry point's loop, and runs out of registers.
FUNCTION int own_thread() {
  int thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  __builtin_assume(thread >= 0 && thread < THREADS);
  return thread;
}
#undef THREAD_ID
#define THREAD_ID own_thread()
#define DYNAMIC_SHARED(name) extern __shared__ __align__(128) float4 name[]
FUNCTION float float_of_half(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
FUNCTION unsigned short half_of_float(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif
#if __CUDA_ARCH__ >= 700
// These order no more than a hand-off needs, where FENCE orders everything.
#define HAS_HAND_OFF
FUNCTION void wait_until(int* counter, int value) {
  int seen;
  do {
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
  } while (seen < value);
}
FUNCTION void count_one(int* counter) {
  asm volatile("red.release.gpu.global.add.s32 [%0], 1;" :: "l"(counter) : "memory");
}
#endif
)";

/// Addresses in shared memory are 32-bit. A copy whose source does not exist writes zeros.
constexpr const char* kTensorCoreFunctions = R"(
#ifdef __CUDA_ARCH__
#define SHARED_ADDRESS(pointer) (unsigned)__cvta_generic_to_shared(pointer)
#define COPY_ASYNC(to, from, exists)                                           \
  asm volatile("{ .reg .pred ignored; setp.eq.s32 ignored, %2, 0;"             \
               " cp.async.cg.shared.global.L2::128B [%0], [%1], 16, ignored; }" \
               :: "r"(to), "l"(__cvta_generic_to_global(from)), "r"((int)(exists)) : "memory")
#define COMMIT_COPIES asm volatile("cp.async.commit_group;" ::: "memory")
#define WAIT_FOR_COPIES(pending) asm volatile("cp.async.wait_group " #pending ";" ::: "memory")
#define LOAD_MATRICES(transposed, words, from)                                                   \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" transposed ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(from) : "memory")
#define MMA(name, SUM, c, a, b0, b1)                                                     \
  asm volatile(name " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : SUM(c[0]), SUM(c[1]), SUM(c[2]), SUM(c[3])                             \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
FUNCTION unsigned tf32_of_float(float value) {
  unsigned word;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(value));
  return word;
}
// The instruction's first source becomes the upper half.
FUNCTION unsigned halves_of_floats(float lower, float upper) {
  unsigned word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(upper), "f"(lower));
  return word;
}
FUNCTION unsigned bfloats_of_floats(float lower, float upper) {
  unsigned word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(upper), "f"(lower));
  return word;
}
#endif
FUNCTION void round_to_tf32(unsigned& word) { word = tf32_of_float(float_of_bits(word)); }
)";

constexpr const char* kOpenClMacros = R"(
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define ENTRY __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
// PoCL 3.1 loses the local array of arguments in a function that is not inlined.
#define DEVICE_FUNCTION static __attribute__((always_inline))
#define FUNCTION static inline
#define GLOBAL __global
#define SHARED __local
#define SHARED_ARRAY __local
#define RESTRICT restrict
#define THREAD_ID get_local_id(0)
#define BLOCK_ID get_group_id(0)
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define FENCE mem_fence(CLK_GLOBAL_MEM_FENCE)
#define PEEK(counter) atomic_add(counter, 0)
#define ATOMIC_ADD atomic_add
#define ATOMIC_CAS atomic_cmpxchg
#define FLOAT4(x, y, z, w) (float4)(x, y, z, w)
#define FMA fma
// Other drivers keep a thread's sums in registers only if told to unroll.
#ifdef POCL_DEVICE_ADDRESS_BITS
#define UNROLL
#else
#define UNROLL _Pragma("unroll")
#endif
#define UNROLL_SOME
#define ROLLED
#define float_of_bits(bits) as_float((int)(bits))
#define bits_of_float as_int
#define double_of_bits(bits) as_double((long)(bits))
#define bits_of_double as_long
// Where a function's threads diverge and meet again only after the switch, PoCL 3.1 takes them all
// along the path of the first. An empty statement that cannot be removed makes them meet before.
#ifdef POCL_DEVICE_ADDRESS_BITS
#define END_CASE __asm__ volatile("" ::: "memory"); break
#endif
)";

}  // namespace

std::string dialect_text(const GpuTarget& target, bool uses_tensor_cores) {
  if (target.dialect == GpuDialect::OpenCl) return kOpenClMacros;
  if (target.dialect == GpuDialect::Musa) return kCudaMacros;
  return cat(kCudaMacros, kNvidiaMacros, uses_tensor_cores ? kTensorCoreFunctions : "");
}

}  // namespace tw::gpu
