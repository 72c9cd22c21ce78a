#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

namespace tw {

/// Memory for the text of one request's String tensors, which is freed all at once. The request's
/// workers share it, so it is safe to call from many threads.
class TextArena {
 public:
  /// The one that the calling thread uses, or null.
  [[nodiscard]] static TextArena* current();

  /// Makes an arena, or none, the calling thread's for as long as this object lives.
  class Use {
   public:
    explicit Use(TextArena* arena);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();

   private:
    TextArena* enclosing_;
  };

  /// Uninitialised bytes, with no alignment. It takes a lock, so ask for many texts at a time.
  [[nodiscard]] char* allocate(size_t bytes);
  /// Keeps alive text that was allocated elsewhere.
  void keep(std::shared_ptr<const void> block);
  /// Hands over all the text so far.
  [[nodiscard]] std::shared_ptr<const void> release();

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<const void>> blocks_;
  char* next_ = nullptr;
  size_t room_ = 0;
  size_t block_bytes_ = 0;
};

}  // namespace tw
