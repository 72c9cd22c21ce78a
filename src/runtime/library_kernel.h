#pragma once

#include <vector>

#include "runtime/bound_call.h"

namespace tw {

/// A library call whose sizes are known, in the form of a kernel whose grid is its rows. So a plan
/// cuts it into tasks, chains it, and places its results as it does any kernel's.
struct LibraryKernel {
  struct Parameter {
    DType dtype = DType::F32;
    int rank = 0;
    bool is_cut = false;
  };

  BoundCall call;
  std::vector<Parameter> parameters;  ///< The inputs that `call` does not hold, then the outputs.
  int output_count = 0;

  /// As a KernelFunction, whose sizes are the whole shapes of the parameters. Throws what the call
  /// throws, in which rows count from the first of this task.
  void run(void* const* buffers, const int64_t* scalars) const;
};

}  // namespace tw
