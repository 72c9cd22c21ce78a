#include "library/texts.h"

#include <algorithm>

#include "base/strings.h"

namespace tw::library {

void TextWriter::make_room(size_t bytes) {
  // Guesses. What is left of the last piece is wasted, and each piece takes the arena's lock.
  constexpr size_t kFirstPieceBytes = 256;
  constexpr size_t kLargestPieceBytes = 16 << 10;
  TextArena* arena = TextArena::current();
  if (arena == nullptr) {
    if (own_arena_ == nullptr) own_arena_ = std::make_shared<TextArena>();
    arena = own_arena_.get();
  }
  piece_bytes_ = std::clamp(2 * piece_bytes_, kFirstPieceBytes, kLargestPieceBytes);
  room_ = std::max(bytes, piece_bytes_);
  next_ = arena->allocate(room_);
}

void TextWriter::finish(Tensor& output, std::span<const int64_t> dims) {
  output.reset(DType::String, dims);
  TW_ASSERT(output.size() == size());
  std::ranges::copy(handles_, output.as<const char*>().begin());
  if (own_arena_ != nullptr) output = own_strings(output);
}

}  // namespace tw::library
