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
/// meet at different barriers, or shuffle past the end of a warp.
void run_grid(const Grid& grid, int units, int warp_size);

}  // namespace fake_gpu
