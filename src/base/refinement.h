#pragma once

#include <cstdint>

namespace tw {

/// When a segment gets an exact plan in place of its range plan.
enum class Refinement : uint8_t {
  WhenRepeated,  ///< In the background, for sizes that keep coming.
  AtOnce,        ///< Within the first request of each size.
  Never,
};

}  // namespace tw
