#pragma once

#include "kernel/tile_ir.h"

namespace tw {

/// The floating-point operations that a kernel does on its whole grid, as a size. A multiply-add is
/// two, a function such as `exp` is one, and a guard counts as its longer arm.
[[nodiscard]] Expr kernel_flops(const Kernel& kernel);

}  // namespace tw
