#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/cpu/codegen/loop_ir.h"
#include "backends/cpu/run/machine_code.h"
#include "base/function_ref.h"
#include "base/target.h"

namespace tw {

struct NativeKernel {
  KernelFunction function = nullptr;
  std::vector<Expr> checks;  ///< In the order in which the function numbers them.
  std::string listing;       ///< Its LLVM IR and assembly, if they were asked for.
};

struct NativeCode {
  std::vector<NativeKernel> kernels;
  std::shared_ptr<LoadedCode> owner;  ///< Keeps the functions loaded.
};

/// Compiles `count` kernels on `threads` threads, and loads them if they can run here.
/// `nest_of` is called once for each, on any of those threads.
[[nodiscard]] NativeCode compile_native(int count, FunctionRef<LoopNest(int)> nest_of,
                                        const Target& target, int threads, bool with_listings);

}  // namespace tw
