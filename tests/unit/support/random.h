#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "base/tensor.h"

namespace tw::test {

/// A seeded source of choices that are the same with every standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t bits();
  /// In [low, high].
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(bits() % (high - low + 1));
  }
  int below(int64_t count) { return static_cast<int>(between(0, count - 1)); }
  bool one_in(int count) { return below(count) == 0; }
  double real(double low, double high);

  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  /// Floats in [-scale, scale], and integers of the whole range or, more often, small ones.
  Tensor tensor(DType dtype, Dims dims, double scale = 1);

 private:
  uint64_t state_;
};

/// The seeds that a property test tries: `count` of them from 0, unless the environment variables
/// TILEWRIGHT_TEST_SEEDS and TILEWRIGHT_TEST_FIRST_SEED say otherwise.
[[nodiscard]] std::vector<uint64_t> seeds(int count);

}  // namespace tw::test
