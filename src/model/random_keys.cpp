#include "model/random_keys.h"

#include <unistd.h>

#include <random>

#include "library/random_key.h"

namespace tw {

uint64_t RandomKeys::entropy() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

Tensor RandomKeys::key_for(uint64_t request, std::optional<int64_t> seed) const {
  Tensor key = Tensor::zeros(DType::U64, {random_key::kWords});
  const std::span<uint64_t> words = key.as<uint64_t>();
  // Processes that were forked from one model share its entropy, and must still draw apart.
  words[random_key::kSeed] = seed ? *seed : entropy_ + getpid();
  words[random_key::kFixedSeed] = seed.value_or(0);
  words[random_key::kRequest] = request;
  return key;
}

Tensor RandomKeys::peek(std::optional<int64_t> seed) const { return key_for(requests_, seed); }

Tensor RandomKeys::take(std::optional<int64_t> seed) { return key_for(requests_++, seed); }

void RandomKeys::give_back(const Tensor& key) {
  const uint64_t request = key.as<uint64_t>()[random_key::kRequest];
  uint64_t next = request + 1;
  requests_.compare_exchange_strong(next, request);
}

}  // namespace tw
