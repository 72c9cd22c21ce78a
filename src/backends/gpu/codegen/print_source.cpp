#include "backends/gpu/codegen/print_source.h"

#include <algorithm>

#include "backends/source/scalar_text.h"
#include "base/text.h"

namespace tw::gpu {
namespace {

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
#ifndef END_CASE
#define END_CASE break
#endif
#define COUNTER(offset) ((GLOBAL int*)(memory + (offset)))

#ifndef HAS_HAND_OFF
// An acquire and a release. The barriers around them extend each to the whole block.
FUNCTION void wait_until(GLOBAL int* counter, int value) {
  while (PEEK(counter) < value) PAUSE;
  FENCE;
}
FUNCTION void count_one(GLOBAL int* counter) {
  FENCE;
  ATOMIC_ADD(counter, 1);
}
#endif

// Every thread of the block must call it. `room` has THREADS + 16 words, and may be used again at once.
DEVICE_FUNCTION int largest_in_block(int value, SHARED int* room, const int thread) {
  room[thread] = value;
  BARRIER;
  if (thread < 16) {
    UNROLL for (int i = 16; i < THREADS; i += 16) value = room[thread + i] > value ? room[thread + i] : value;
    room[THREADS + thread] = value;
  }
  BARRIER;
  int largest = room[THREADS];
  UNROLL for (int i = 1; i < 16; ++i) largest = room[THREADS + i] > largest ? room[THREADS + i] : largest;
  return largest;
}

#define ADD_ROW(i, j, a, b)                                                                 \
  sums[i][j] = FMA(a, b.x, sums[i][j]); sums[i][j + 1] = FMA(a, b.y, sums[i][j + 1]);         \
  sums[i][j + 2] = FMA(a, b.z, sums[i][j + 2]); sums[i][j + 3] = FMA(a, b.w, sums[i][j + 3])
#define ADD_OUTER_PRODUCT(i, j, a, b) \
  ADD_ROW(i, j, a.x, b); ADD_ROW(i + 1, j, a.y, b); \
  ADD_ROW(i + 2, j, a.z, b); ADD_ROW(i + 3, j, a.w, b)

// The fields of a task in the table.
enum { kFunction, kCounter, kBlocks, kBlocksInChunk, kArguments, kWaits, kFields };

#define PARAMETERS(ARGUMENTS_SPACE)                                                   \
  GLOBAL const char* RESTRICT constants, GLOBAL char* memory, ARGUMENTS_SPACE const i64* args, \
      SHARED char* shared, const int block, const int thread
#define ARGUMENTS(task) \
  constants, memory, task + kFields, (SHARED char*)shared, block, (int)THREAD_ID
)";

constexpr const char* kEntryParameters =
    R"((GLOBAL const char* RESTRICT constants, GLOBAL char* memory,
    GLOBAL const i64* RESTRICT table, const i64 launch) {
)";

// The launch has one task, and a block for each of its virtual blocks.
constexpr const char* kHeavyStart = R"(  GLOBAL const i64* task = table + table[launch + 3];
  const int block = (int)BLOCK_ID;
)";

// The megakernel finds a chunk's task, waits for the tasks before it, and calls its device
// function. An acquire empties the first-level cache, so the task is copied to shared memory first.
constexpr const char* kEntryStart = R"(  SHARED_ARRAY i64 copy[kFields + COPIED_ARGUMENTS];
  SHARED_ARRAY int chunk, task_number, task_place, chunk_in_task;
  const int thread = (int)THREAD_ID, tasks = (int)table[launch];
  const bool persistent = table[launch + 1] >= 0;
  GLOBAL const i64* starts = table + launch + 2;
  const int chunks = (int)starts[2 * tasks];
  int earliest = 0;
  if (thread == 0) chunk = persistent ? ATOMIC_ADD(COUNTER(table[launch + 1]), 1) : (int)BLOCK_ID;
  for (;;) {
    BARRIER;
    if (chunk >= chunks) break;
    for (int i = earliest + thread; i < tasks; i += THREADS) {
      const int start = (int)starts[2 * i], end = (int)starts[2 * i + 2];
      const int place = (int)starts[2 * i + 1];
      if (start > chunk) break;
      if (chunk >= end) continue;
      task_number = i;
      task_place = place;
      chunk_in_task = chunk - start;
      break;
    }
    BARRIER;
    earliest = task_number;
    GLOBAL const i64* task = table + task_place;
    const int fields = kFields + (int)task[kArguments], waits = (int)task[kWaits];
    for (int i = thread; i < fields && i < kFields + COPIED_ARGUMENTS; i += THREADS)
      copy[i] = task[i];
    for (int i = THREADS - 1 - thread; i < waits; i += THREADS)
      wait_until(COUNTER(task[fields + 2 * i]), (int)task[fields + 2 * i + 1]);
    BARRIER;
    const int run = (int)copy[kBlocksInChunk], blocks = (int)copy[kBlocks];
    const int first = chunk_in_task * run, end = blocks - first < run ? blocks : first + run;
    ROLLED for (int block = first; block < end; ++block) {
      switch ((int)copy[kFunction]) {
)";

constexpr const char* kEntryEnd = R"(      }
      BARRIER;
    }
    if (!persistent) break;
    // These are in different warps, so neither waits for the other.
    if (thread == 0) chunk = ATOMIC_ADD(COUNTER(table[launch + 1]), 1);
    if (thread == THREADS - 1) count_one(COUNTER(copy[kCounter]));
  }
}
)";

/// A device function with more arguments reads them from the table. The share is a guess.
int most_copied_arguments(const GpuTarget& target) {
  return static_cast<int>(target.shared_bytes / 128);
}

}  // namespace

int64_t entry_shared_bytes(const GpuTarget& target) {
  return 128 + int64_t{8} * most_copied_arguments(target);
}

GpuEntry print_source(const GpuTarget& target, const EntrySource& entry) {
  if (entry.functions.empty()) return {entry.name, "", entry.threads};
  std::string definitions;
  std::string calls;
  int copied = 0;
  for (const auto& [number, comment, body, arguments] : entry.functions) {
    const bool is_copied = !entry.is_heavy && arguments <= most_copied_arguments(target);
    if (is_copied) copied = std::max(copied, arguments);
    definitions += cat("\n// ", comment, "\nDEVICE_FUNCTION void function_", number, "(PARAMETERS(",
                       is_copied ? "SHARED" : "GLOBAL", ")) {\n", body, "}\n");
    const std::string call =
        cat("function_", number, "(ARGUMENTS(", is_copied ? "copy" : "task", "));");
    calls += entry.is_heavy ? cat("  ", call, '\n')
                            : cat("        case ", number, ": ", call, " END_CASE;\n");
  }
  const bool is_dynamic = target.dialect == GpuDialect::Cuda &&
                          (entry.uses_tensor_cores ||
                           entry.shared_bytes > target.shared_bytes - entry_shared_bytes(target));
  const std::string shared =
      is_dynamic ? "  DYNAMIC_SHARED(shared);\n"
                 : cat("  SHARED_ARRAY float4 shared[", entry.shared_bytes / 16 + 1, "];\n");
  return {
      entry.name,
      cat("// Generated by Tilewright for ", target.name, ".\n#define THREADS ", entry.threads,
          "\n#define RESIDENT ", entry.is_heavy ? 1 : 2, "\n#define COPIED_ARGUMENTS ", copied,
          dialect_text(target, entry.uses_tensor_cores), scalar_functions(), kSharedFunctions,
          definitions, "\nENTRY void ", entry.name, kEntryParameters, shared,
          entry.is_heavy ? kHeavyStart : kEntryStart, calls, entry.is_heavy ? "}\n" : kEntryEnd),
      entry.threads, is_dynamic ? entry.shared_bytes : 0};
}

}  // namespace tw::gpu
