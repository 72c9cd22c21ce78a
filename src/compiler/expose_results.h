#pragma once

#include "compiler/kernel_table.h"

namespace tw {

/// Adds to a routine's outputs what the first use of each kernel writes, as flat tensors. Kernels
/// stay as they are.
///
/// Skips: strings, whose elements are addresses, and the bodies of loops and branches.
void expose_results(Routine& routine, const KernelTable& kernels);

}  // namespace tw
