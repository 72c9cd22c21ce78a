#pragma once

#include "base/function_ref.h"
#include "runtime/program.h"

namespace tw {

/// Adds to a routine's outputs what the first use of each kernel writes, as flat tensors. Kernels
/// stay as they are. `dtype_of` gives the element type of a kernel's parameter.
///
/// Skips: strings, whose elements are addresses, and the bodies of loops and branches.
void expose_results(Routine& routine, const std::vector<KernelInfo>& kernels,
                    FunctionRef<DType(int kernel, int parameter)> dtype_of);

}  // namespace tw
