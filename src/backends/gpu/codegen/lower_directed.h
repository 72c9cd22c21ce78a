#pragma once

#include "backends/gpu/codegen/routine_writer.h"

namespace tw::gpu {

/// A kernel with a user's schedule. Loops bound to workers number the virtual blocks, those bound
/// to threads are shared out within a block, and each thread runs the rest in their order. With
/// none bound to threads, all serial loops outside the reduction are.
///
/// Throws a UserError that points at a step that a GPU cannot follow.
[[nodiscard]] LoweredRoutine lower_directed(KernelContext context);

}  // namespace tw::gpu
