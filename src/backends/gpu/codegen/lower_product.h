#pragma once

#include "backends/gpu/codegen/product_tiles.h"
#include "backends/gpu/codegen/routine_writer.h"

namespace tw::gpu {

/// A virtual block computes one tile of the result, and then its epilogue. Slabs of both factors
/// pass through shared memory, and while one is multiplied the next is on its way into registers.
[[nodiscard]] LoweredRoutine lower_product(const KernelContext& context, const BlockTile& tile);

}  // namespace tw::gpu
