// A strict model of a scratchpad accelerator, on which both vendors' APIs are emulated.
//
// Every operation takes effect at once. But each pipe of a core also knows how far it has waited
// for each other pipe, and memory remembers who used it last. So a missing wait is an error in
// every run, and not only in an unlucky one. The same waits give the estimated times.
#pragma once

#include <cstdint>

namespace intrinsics {
struct Row;
struct Table;
}  // namespace intrinsics

namespace sim {

struct Chip {
  const char* architecture;  ///< One that the vendor's table lists.
  int clusters, cluster_cores;
  int64_t local_bytes, weight_bytes, shared_bytes;
  double main_bytes_per_ns, chip_bytes_per_ns, vector_floats_per_ns, matrix_products_per_ns;
  double host_bytes_per_ns;
};
extern const Chip kChip;

enum Space { kMain, kLocal, kWeights, kShared, kSpaces };
enum Pipe { kScalar, kVector, kMatrix, kLoad, kStore, kMove, kPipes };

/// What differs between vendors.
struct Vendor {
  const char* spaces[kSpaces];
  const char* pipes[kPipes];
  /// Whether scalar and vector instructions wait for each other without being told to.
  bool scalars_are_ordered;
  /// Whether scalar stores to main memory stay in a cache until `write_back`.
  bool caches_scalars;
  const intrinsics::Table& table;
};
extern const Vendor kVendor;

/// Prints the message, with the kernel and the task, and exits with status 3.
[[noreturn]] void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));

/// The table's row for an intrinsic. Fails if the chip's architecture lacks it.
const intrinsics::Row& listed(const char* name, const char* type = "");

/// The bits of a float16.
struct Half {
  uint16_t bits;
};

// The pipes of the core that is running.

/// All that a pipe has been given so far, and all that it has waited for.
struct Event {
  uint32_t seen[kPipes];
  double ns;
};
Event signal(Pipe pipe);
void wait(Pipe pipe, const Event& event);
/// The core gives no pipe anything more until this one has finished.
void drain(Pipe pipe);
void drain_all();
/// Starts an operation. The `touch` calls that follow belong to it.
void issue(Pipe pipe, double ns);

// Memory.

struct Rows {
  Space space;
  const void* start;
  int64_t bytes;
  int64_t stride = 0;
  int64_t count = 1;
};

/// An array of the running core, or of its cluster, full of NaNs.
void* declare(Space space, int64_t bytes);
void touch(Pipe pipe, const Rows& rows, bool writes);
void require_aligned(const char* what, const void* address, int64_t bytes, int64_t unit);
/// `to` has the size of the rows.
void copy(Pipe pipe, const Rows& to, const Rows& from);
/// Puts the scalar stores to a line of 64 bytes into main memory.
void write_back(const void* line);

// Tasks.

/// What a kernel runs on, where matrix units are cores of their own. A mixed kernel has a task on
/// each vector core, and those of a cluster share its cube.
enum Cores { kVectorCores, kCubes, kMixed };

struct Task {
  int id, count;
  Cores cores;
  bool has_workspace;
  int core;  ///< In its cluster. The memory core comes after the others.
};
const Task& task();
/// Joins the cores of the cluster, or the computing cores of the whole Union task.
void barrier(bool whole_task);

// The card. Commands wait in their queue until the host waits for it.

void* allocate(int64_t bytes);
void* new_queue();
void copy_with_host(void* queue, void* to, const void* from, int64_t bytes, bool uploads);
void wait_for(void* queue);

using Kernel = void (*)(uint8_t*, uint8_t*, uint8_t*);
using CharKernel = void (*)(char*, char*, char*);
struct Launch {
  const char* name = nullptr;
  Kernel kernel = nullptr;  ///< Or else the next, for a vendor whose pointers are to `char`.
  CharKernel char_kernel = nullptr;
  void* arguments[3] = {};
  int tasks = 0;
  int clusters = 0;  ///< Of each Union task. Zero for Block tasks.
  Cores cores = kVectorCores;
  bool has_workspace = false;  ///< For the messages of a mixed kernel.
};
void enqueue(void* queue, const Launch& launch);

}  // namespace sim
