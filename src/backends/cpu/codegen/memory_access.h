#pragma once

#include <llvm/IR/IRBuilder.h>

namespace tw {

/// The lanes of a vector statement that may touch memory.
struct ActiveLanes {
  int count = 1;                ///< Of the whole vector.
  int first = 1;                ///< No lane past the first so many is active.
  llvm::Value* mask = nullptr;  ///< If set, it says which of those are.
};

/// Reads consecutive elements. Inactive lanes come back as zeros.
[[nodiscard]] llvm::Value* load_lanes(llvm::IRBuilder<>& ir, llvm::Type* element,
                                      llvm::Value* address, ActiveLanes lanes, bool invariant);

void store_lanes(llvm::IRBuilder<>& ir, llvm::Value* value, llvm::Value* address,
                 ActiveLanes lanes);

/// Reads a scalar or a whole vector. `invariant` promises that nothing writes there meanwhile.
[[nodiscard]] llvm::Value* load_whole(llvm::IRBuilder<>& ir, llvm::Type* type, llvm::Value* address,
                                      bool invariant);

/// Transposes a square of vectors in registers. Its side is a power of two.
void transpose_rows(llvm::IRBuilder<>& ir, std::vector<llvm::Value*>& rows);

/// `count` lanes of `vector`, from lane `first` on. Past its end they are zeros.
[[nodiscard]] llvm::Value* take_lanes(llvm::IRBuilder<>& ir, llvm::Value* vector, int first,
                                      int count);

}  // namespace tw
