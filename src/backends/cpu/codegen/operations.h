#pragma once

#include <llvm/IR/IRBuilder.h>

#include "expr/expr.h"

namespace tw {

/// The type of a value in a register. Bool is one bit there, and one byte in memory.
[[nodiscard]] llvm::Type* llvm_type(llvm::LLVMContext& context, DType dtype);

/// Emits one operation that touches no memory. `operands` are all scalars, or all vectors.
[[nodiscard]] llvm::Value* emit_operation(llvm::IRBuilder<>& ir, Expr expr,
                                          llvm::ArrayRef<llvm::Value*> operands);

/// The same for a binary operation on operands of type `dtype`.
[[nodiscard]] llvm::Value* emit_binary(llvm::IRBuilder<>& ir, Op op, DType dtype, llvm::Value* a,
                                       llvm::Value* b);

}  // namespace tw
