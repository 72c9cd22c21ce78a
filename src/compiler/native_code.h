#pragma once

#include "compiler/dump.h"
#include "compiler/kernel_table.h"

namespace tw {

/// The CPU's half of the way: takes every kernel from tile IR through a schedule and loop IR to
/// machine code, on all cores, and adds it to `program`.
void add_native_code(const KernelTable& kernels, Program& program, Dump& dump);

}  // namespace tw
