#pragma once

#include "shared_memory.h"

// The instructions that a whole warp runs together, after the figures of NVIDIA's PTX manual. Each
// takes the operands of all its lanes.

namespace fake_gpu {

inline constexpr int kWarpLanes = 32;

struct MatrixLoad {
  bool transposed;
  unsigned* words;
  unsigned from;
};

/// Also ends the process if two rows of a matrix lie in the same banks, which only costs time on a
/// real device.
void load_matrices(const MatrixLoad* lanes, SharedMemory& shared);

struct MmaOperands {
  const char* name;
  void* sums;
  const unsigned* a;
  unsigned b[2];
};

/// Takes the shape and the types from the instruction's name. Each sum is rounded once, to nearest,
/// where a real device may truncate.
void multiply(const MmaOperands* lanes);

}  // namespace fake_gpu
