#include "compiler/tuning_keys.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <cinttypes>
#include <cstdio>

#include "base/text.h"

namespace tw {

std::string kernel_key(const Kernel& kernel) {
  const std::string text = cat(kernel, kernel.directives ? "directed" : "");
  std::array<char, 17> digits{};
  std::snprintf(digits.data(), digits.size(), "%016" PRIx64, XXH64(text.data(), text.size(), 0));
  return digits.data();
}

}  // namespace tw
