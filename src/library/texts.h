#pragma once

#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"
#include "library/elements.h"

namespace tw::library {

// How library functions read and write String tensors. base/strings.h says how those are held.

/// Reads a String tensor's elements. The text outlives the call.
class Texts {
 public:
  explicit Texts(const Tensor& tensor) : handles_(tensor) {}

  std::string_view operator[](int64_t position) const {
    const char* const record = handles_[position];
    if (record == nullptr) return {};
    uint64_t length = 0;
    std::memcpy(&length, record, sizeof length);
    return {record + sizeof length, length};
  }

 private:
  Elements<const char*> handles_;
};

/// Makes one String output, element after element, with no allocation for each. To put a text
/// together from pieces, reuse one std::string.
class TextWriter {
 public:
  /// Copies the text of the next element.
  void add(std::string_view text);
  [[nodiscard]] int64_t size() const { return std::ssize(ends_); }
  /// Gives `output` the elements added so far, of which `dims` must have the number.
  void finish(Tensor& output, std::span<const int64_t> dims);

 private:
  std::string bytes_;
  std::vector<size_t> ends_;
};

}  // namespace tw::library
