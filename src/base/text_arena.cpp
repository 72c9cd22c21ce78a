#include "base/text_arena.h"

#include <algorithm>
#include <utility>

#include "base/tensor.h"

namespace tw {
namespace {

thread_local TextArena* current_text_arena = nullptr;

}  // namespace

TextArena* TextArena::current() { return current_text_arena; }

TextArena::Use::Use(TextArena* arena) : enclosing_(std::exchange(current_text_arena, arena)) {}

TextArena::Use::~Use() { current_text_arena = enclosing_; }

char* TextArena::allocate(size_t bytes) {
  // Guesses. The C library would map a larger block afresh, and each request would fault it in.
  constexpr size_t kFirstBlockBytes = 8 << 10;
  constexpr size_t kLargestBlockBytes = 96 << 10;
  const std::scoped_lock lock(mutex_);
  if (bytes > room_) {
    block_bytes_ = std::clamp(2 * block_bytes_, kFirstBlockBytes, kLargestBlockBytes);
    const size_t size = std::max(bytes, block_bytes_);
    const std::shared_ptr<std::byte> block = allocate_bytes(static_cast<int64_t>(size));
    blocks_.push_back(block);
    next_ = reinterpret_cast<char*>(block.get());
    room_ = size;
  }
  room_ -= bytes;
  return std::exchange(next_, next_ + bytes);
}

void TextArena::keep(std::shared_ptr<const void> block) {
  const std::scoped_lock lock(mutex_);
  blocks_.push_back(std::move(block));
}

std::shared_ptr<const void> TextArena::release() {
  const std::scoped_lock lock(mutex_);
  next_ = nullptr;
  room_ = 0;
  return std::make_shared<decltype(blocks_)>(std::exchange(blocks_, {}));
}

}  // namespace tw
