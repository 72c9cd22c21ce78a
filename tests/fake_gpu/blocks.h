#pragma once

// Shared by the driver and by the kernels that it compiles, which include nothing else.

namespace fake_gpu {

/// What a running kernel can ask of the machine.
struct Machine {
  unsigned (*thread)();
  unsigned (*block)();
  void (*barrier)(int line);
  float (*shuffle)(float value, int distance);
  void (*pause)();

  /// The block's dynamic shared memory. The addresses below are offsets in it.
  char* (*shared)();
  /// `cp.async` of 16 bytes, or of zeros if `from` is null, and its `commit_group` and
  /// `wait_group`.
  void (*copy_async)(unsigned to, const void* from);
  void (*commit_copies)();
  void (*wait_for_copies)(unsigned pending);
  /// `ldmatrix.m8n8.x4.b16`.
  void (*load_matrices)(bool transposed, unsigned* words, unsigned from);
  /// The `mma` that PTX calls `name`, on four sums and four words of A.
  void (*mma)(const char* name, void* sums, const unsigned* a, unsigned b0, unsigned b1);
};

using Kernel = void (*)(const char* constants, char* memory, const long* table, long launch);

struct Grid {
  Kernel kernel;
  char* buffers[3];
  long launch;
  unsigned blocks;
  unsigned threads;
  unsigned shared_bytes;  ///< Dynamic.
};

extern const Machine kMachine;

/// Runs a grid on `units` threads of the operating system, each of which holds one block at a time.
/// A block's threads are fibers that each run from barrier to barrier. Ends the process if they
/// meet at different barriers, shuffle past the end of a warp, or break a rule of shared_memory.h.
void run_grid(const Grid& grid, int units, int warp_size);

}  // namespace fake_gpu
