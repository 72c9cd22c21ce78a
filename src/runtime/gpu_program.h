#pragma once

#include "plan/gpu_plan.h"
#include "runtime/program.h"

namespace tw {

/// A program whose segments run on a GPU. Its other steps run on the host, as they do for a CPU.
struct GpuProgram {
  Program program;  ///< Its kernels have no functions, and it has no code or plan options.
  GpuCode code;
};

}  // namespace tw
