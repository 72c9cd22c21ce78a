#pragma once

#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"
#include "base/text_arena.h"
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

/// Makes one String output, element after element, in the request's TextArena. It must not outlive
/// the call. To put a text together from pieces, reuse one std::string.
class TextWriter {
 public:
  /// Copies the text of the next element.
  void add(std::string_view text) {
    if (text.empty()) return handles_.push_back(nullptr);
    const uint64_t length = text.size();
    if (sizeof length + length > room_) make_room(sizeof length + length);
    handles_.push_back(next_);
    std::memcpy(next_, &length, sizeof length);
    std::memcpy(next_ + sizeof length, text.data(), length);
    next_ += sizeof length + length;
    room_ -= sizeof length + length;
  }
  void reserve(int64_t count) { handles_.reserve(count); }
  [[nodiscard]] int64_t size() const { return std::ssize(handles_); }
  /// Gives `output` the elements added so far, of which `dims` must have the number.
  void finish(Tensor& output, std::span<const int64_t> dims);

 private:
  void make_room(size_t bytes);

  std::vector<const char*> handles_;
  char* next_ = nullptr;  ///< In a piece of the arena that is this writer's alone.
  size_t room_ = 0;
  size_t piece_bytes_ = 0;
  std::shared_ptr<TextArena> own_arena_;  ///< For use outside any StringScope.
};

}  // namespace tw::library
