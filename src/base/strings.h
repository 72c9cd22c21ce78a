#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/tensor.h"
#include "base/text_arena.h"

namespace tw {

// An element of a String tensor is a handle: the address of a length and that many bytes, or 0 for
// the empty string. Kernels copy handles without keeping their text alive, so text lives
//
//   - as long as the tensor that `string_tensor` made for it, or any copy of that tensor, and
//   - as long as the StringScope in which it was made, if there is one.
//
// The text that a library function makes inside a scope lies in the scope's arena, and lives only
// as long as that.
//
// Whoever runs a request holds a scope around it, and calls `own_strings` on String results before
// leaving. Memory so stays bounded however many requests come.

/// Makes a String tensor that holds copies of `texts`, in row-major order.
[[nodiscard]] Tensor string_tensor(Dims dims, std::span<const std::string_view> texts);
[[nodiscard]] Tensor string_tensor(Dims dims, std::span<const std::string> texts);

/// The text at a flat position of a String tensor.
[[nodiscard]] std::string_view string_at(const Tensor& tensor, int64_t position);

/// A copy of a String tensor that keeps its own text alive.
[[nodiscard]] Tensor own_strings(const Tensor& tensor);

/// Keeps alive the text of every String tensor that this thread makes while the scope is open.
/// Importing and compiling fold constants, so their scope's `release()` must outlive the result.
class StringScope {
 public:
  StringScope() : use_(&arena_) {}

  /// Hands over the text made so far.
  [[nodiscard]] std::shared_ptr<const void> release() { return arena_.release(); }

 private:
  mutable TextArena arena_;
  TextArena::Use use_;
};

}  // namespace tw
