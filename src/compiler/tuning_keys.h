#pragma once

#include <string>

#include "base/picks.h"
#include "kernel/tile_ir.h"

namespace tw {

/// Names a kernel fresh from `build_kernel` by what it computes, alike in every model and run.
[[nodiscard]] std::string kernel_key(const Kernel& kernel);

/// A map's entry, or an empty one.
template <typename Value>
[[nodiscard]] Value entry_or_empty(const std::map<std::string, Value>& map,
                                   const std::string& key) {
  const auto found = map.find(key);
  return found == map.end() ? Value() : found->second;
}

}  // namespace tw
