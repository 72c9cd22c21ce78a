#pragma once

#include <llvm/IR/IRBuilder.h>

#include "base/target.h"

namespace tw {

// Dot instructions as LLVM IR. Each also has a portable expansion, which gives the same sums of
// integers, and is used if the target emulates them.

/// `sums` after one step of a vector instruction. `a` and `b` are words, in as many lanes.
[[nodiscard]] llvm::Value* emit_dot(llvm::IRBuilder<>& ir, const DotInstruction& dot,
                                    const Target& target, llvm::Value* sums, llvm::Value* a,
                                    llvm::Value* b);

/// A matrix of words in memory. A float32 factor has one for each of its parts.
struct WordMatrix {
  llvm::Value* address = nullptr;
  int64_t pitch = 0;       ///< In words, from one row to the next.
  int64_t part_pitch = 0;  ///< From one part to the next.
};

struct MatrixOperands {
  WordMatrix a;  ///< `[row, word]`.
  WordMatrix b;  ///< `[word, column]`.
  WordMatrix c;  ///< `[row, column]`.
  int64_t words = 0;
  int row_tiles = 0;
  int parts = 1;
};

/// The micro-kernel of a matrix instruction: sets C to A times B, over all `words`.
void emit_matrix_product(llvm::IRBuilder<>& ir, const DotInstruction& dot, const Target& target,
                         const MatrixOperands& operands);

/// What a thread must do before its first matrix product, and after its last.
void emit_matrix_setup(llvm::IRBuilder<>& ir, const DotInstruction& dot, const Target& target);
void emit_matrix_release(llvm::IRBuilder<>& ir, const DotInstruction& dot, const Target& target);

}  // namespace tw
