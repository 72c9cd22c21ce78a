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

/// A warp's operands are laid out as NVIDIA's PTX manual gives them for mma.m16n8k8 and m16n8k16.
constexpr const char* kTensorCoreFunctions = R"(
#ifdef __CUDA_ARCH__
FUNCTION float tf32_word(float value) {
  int word;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(value));
  return float_of_bits(word);
}
FUNCTION float f16_word(float low, float high) {
  int word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return float_of_bits(word);
}
#define WORD(value) "r"(bits_of_float(value))
#define MMA(c0, c1, c2, c3, a0, a1, a2, a3, b0, b1)                                     \
  asm volatile(MMA_NAME " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)                                          \
      : WORD(a0), WORD(a1), WORD(a2), WORD(a3), WORD(b0), WORD(b1))
#endif
#define ADD_COLUMNS(i, j, a0, a1, b0, b1)                                                          \
  MMA(sums[i][j], sums[i][j + 4], sums[i + 1][j], sums[i + 1][j + 4], a0.x, a0.y, a1.x, a1.y, b0, b1); \
  MMA(sums[i + 2][j], sums[i + 2][j + 4], sums[i + 3][j], sums[i + 3][j + 4], a0.z, a0.w, a1.z, a1.w, b0, b1)
#define ADD_SQUARE(i, a0, a1, b0, b1)                                            \
  ADD_COLUMNS(i, 0, a0, a1, b0.x, b1.x); ADD_COLUMNS(i, 1, a0, a1, b0.y, b1.y); \
  ADD_COLUMNS(i, 2, a0, a1, b0.z, b1.z); ADD_COLUMNS(i, 3, a0, a1, b0.w, b1.w)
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

std::string dialect_text(const GpuTarget& target) {
  if (target.dialect == GpuDialect::OpenCl) return kOpenClMacros;
  if (target.dialect == GpuDialect::Musa) return kCudaMacros;
  if (!target.uses_tensor_cores()) return cat(kCudaMacros, kNvidiaMacros);
  const bool is_f16 = target.precision == ProductPrecision::F16;
  return cat(kCudaMacros, kNvidiaMacros, "#define MMA_TERMS_IN_WORD ", is_f16 ? 2 : 1,
             "\n#define MMA_NAME \"mma.sync.aligned.",
             is_f16 ? "m16n8k16.row.col.f32.f16.f16.f32" : "m16n8k8.row.col.f32.tf32.tf32.f32", '"',
             kTensorCoreFunctions);
}

}  // namespace tw::gpu
