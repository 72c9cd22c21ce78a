#include "targets/gpu/dialects.h"

#include "base/text.h"
#include "targets/source/scalar_text.h"

namespace tw::gpu {
namespace {

// MUSA follows CUDA in all that is used here, but for shuffles, which its targets do without.
constexpr const char* kCudaMacros = R"(
#define ENTRY extern "C" __global__ __launch_bounds__(THREADS, RESIDENT)
#define ROUTINE static __device__ __forceinline__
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
#define float_of_bits(bits) __int_as_float((int)(bits))
#define bits_of_float __float_as_int
#define double_of_bits(bits) __longlong_as_double((long long)(bits))
#define bits_of_double __double_as_longlong
)";

constexpr const char* kCudaShuffle =
    "#define SHUFFLE(value, distance) __shfl_xor_sync(0xffffffffU, value, distance)\n";

constexpr const char* kOpenClMacros = R"(
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define ENTRY __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
#define ROUTINE static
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
#define UNROLL
#define float_of_bits(bits) as_float((int)(bits))
#define bits_of_float as_int
#define double_of_bits(bits) as_double((long)(bits))
#define bits_of_double as_long
// Where a routine's threads diverge and meet again only after the switch, PoCL 3.1 takes them all
// along the path of the first. An empty statement that cannot be removed makes them meet before.
#ifdef POCL_DEVICE_ADDRESS_BITS
#define END_ROUTINE __asm__ volatile("" ::: "memory"); break
#endif
)";

constexpr const char* kSharedFunctions = R"(
// The first check to fail fills in the record.
FUNCTION void report(GLOBAL char* record, int check, i64 value, i64 lowest, i64 extent, i64 position) {
  if (ATOMIC_CAS((GLOBAL int*)record, 0, check) != 0) return;
  GLOBAL i64* fields = (GLOBAL i64*)record;
  fields[1] = value;
  fields[2] = lowest;
  fields[3] = extent;
  fields[4] = position;
}

#ifndef PAUSE
#define PAUSE {}
#endif
#ifndef END_ROUTINE
#define END_ROUTINE break
#endif
#define COUNTER(offset) ((GLOBAL int*)(memory + (offset)))

// Takes a virtual block of a launch, and waits until all that it needs has been written. Leaves in
// `claim` its task's place in the table, or -1 if no block is left, and its number within the task.
FUNCTION void take_block(GLOBAL char* memory, GLOBAL const i64* table, GLOBAL const i64* launch,
                         int block, SHARED int* claim) {
  if (launch[1] >= 0) block = ATOMIC_ADD(COUNTER(launch[1]), 1);
  GLOBAL const i64* starts = launch + 2;
  int low = 0, high = (int)launch[0];
  claim[0] = -1;
  if (block >= starts[2 * high]) return;
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    if (starts[2 * middle] <= block) low = middle; else high = middle;
  }
  claim[0] = (int)starts[2 * low + 1];
  claim[1] = block - (int)starts[2 * low];
  GLOBAL const i64* task = table + starts[2 * low + 1];
  for (int wait = 0; wait < task[2]; ++wait) {
    while (PEEK(COUNTER(task[3 + 2 * wait])) < task[4 + 2 * wait]) PAUSE;
  }
  // Acquire. The barrier that follows extends it to the whole block.
  if (task[2] > 0) FENCE;
}

// Release, for the whole block, which has just passed a barrier.
FUNCTION void finish_block(GLOBAL char* memory, GLOBAL const i64* task) {
  FENCE;
  ATOMIC_ADD(COUNTER(task[1]), 1);
}

#define PARAMETERS                                                                               \
  GLOBAL const char* RESTRICT constants, GLOBAL char* memory, GLOBAL const i64* RESTRICT args, \
      SHARED char* shared, const int block, const int thread
#define ARGUMENTS constants, memory, task + 3 + 2 * task[2], (SHARED char*)shared, block, thread
)";

constexpr const char* kEntryStart =
    R"((GLOBAL const char* RESTRICT constants, GLOBAL char* memory,
    GLOBAL const i64* RESTRICT table, const i64 launch) {
  SHARED_ARRAY float4 shared[SHARED_VECTORS];
  SHARED_ARRAY int claim[2];
  const int thread = (int)THREAD_ID;
  const bool persistent = table[launch + 1] >= 0;
  do {
    if (thread == 0) take_block(memory, table, table + launch, (int)BLOCK_ID, claim);
    BARRIER;
    if (claim[0] < 0) break;
    GLOBAL const i64* task = table + claim[0];
    const int block = claim[1];
    switch ((int)task[0]) {
)";

constexpr const char* kEntryEnd = R"(    }
    BARRIER;
    if (persistent && thread == 0) finish_block(memory, task);
  } while (persistent);
}
)";

}  // namespace

std::string print_source(const GpuTarget& target, int entry,
                         const std::vector<RoutineSource>& routines, int64_t shared_bytes) {
  std::string text = cat(
      "// Generated by Tilewright for ", target.name, ".\n#define THREADS ", target.block_threads,
      "\n#define RESIDENT ", entry == 0 ? 2 : 1, "\n#define SHARED_VECTORS ", shared_bytes / 16 + 1,
      target.dialect == GpuDialect::OpenCl ? kOpenClMacros : kCudaMacros,
      target.has_shuffle ? kCudaShuffle : "", scalar_functions(), kSharedFunctions);
  std::string cases;
  for (const auto& [number, comment, body] : routines) {
    text +=
        cat("\n// ", comment, "\nROUTINE void routine_", number, "(PARAMETERS) {\n", body, "}\n");
    cases += cat("      case ", number, ": routine_", number, "(ARGUMENTS); END_ROUTINE;\n");
  }
  return cat(text, "\nENTRY void ", kGpuEntries[entry], kEntryStart, cases, kEntryEnd);
}

}  // namespace tw::gpu
