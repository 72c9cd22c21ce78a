#include "support/random.h"

#include <cstdlib>
#include <numeric>
#include <string>

namespace tw::test {

// SplitMix64.
uint64_t Random::bits() {
  uint64_t mixed = state_ += 0x9e3779b97f4a7c15ULL;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9ULL;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111ebULL;
  return mixed ^ (mixed >> 31);
}

double Random::real(double low, double high) {
  return low + (high - low) * static_cast<double>(bits() >> 11) * 0x1p-53;
}

Tensor Random::tensor(DType dtype, Dims dims, double scale) {
  Tensor result(dtype, std::move(dims));
  for (int64_t i = 0; i < result.size(); ++i) {
    if (is_float(dtype)) {
      result.set(i, Scalar::of_float(real(-scale, scale)));
    } else {
      result.set(i, Scalar::of_int(
                        wrap_to(dtype, one_in(8) ? static_cast<int64_t>(bits()) : between(-9, 9))));
    }
  }
  return result;
}

std::vector<uint64_t> seeds(int count) {
  const auto setting = [](const char* name, uint64_t fallback) {
    const char* text = std::getenv(name);
    return text != nullptr ? std::stoull(text) : fallback;
  };
  std::vector<uint64_t> all(setting("TILEWRIGHT_TEST_SEEDS", count));
  std::iota(all.begin(), all.end(), setting("TILEWRIGHT_TEST_FIRST_SEED", 0));
  return all;
}

}  // namespace tw::test
