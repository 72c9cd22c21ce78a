#pragma once

#include <atomic>
#include <optional>

#include "base/tensor.h"

namespace tw {

/// Gives each request of a model its key: see library/random_key.h. Safe to call from many threads.
class RandomKeys {
 public:
  /// The key that `take` would give.
  [[nodiscard]] Tensor peek(std::optional<int64_t> seed) const;
  [[nodiscard]] Tensor take(std::optional<int64_t> seed);
  /// Lets the next request have the key of one that failed, unless another has started since. A
  /// request that is repeated on another variant then draws as if that one had come first.
  void give_back(const Tensor& key);

 private:
  [[nodiscard]] Tensor key_for(uint64_t request, std::optional<int64_t> seed) const;
  [[nodiscard]] static uint64_t entropy();

  uint64_t entropy_ = entropy();
  std::atomic<uint64_t> requests_ = 0;
};

}  // namespace tw
