#pragma once

#include <string>
#include <vector>

#include "backends/cpu/codegen/loop_ir.h"
#include "base/target.h"

namespace llvm {
class Module;
}  // namespace llvm

namespace tw {

/// Adds a KernelFunction called `name` to `module`, and returns its checks in the order in which it
/// numbers them. Vectors are explicit, so LLVM is left to select instructions and assign registers.
[[nodiscard]] std::vector<Expr> emit_kernel(const LoopNest& nest, const Target& target,
                                            const std::string& name, llvm::Module& module);

}  // namespace tw
