#pragma once

#include <cstdint>

namespace tw {

/// How a stack of recurrent layers is to run.
enum class Layers : uint8_t {
  /// Each takes all its inputs through one large product first. This is the least work.
  InTurn,
  /// As a wavefront: `steps + layers` hand-offs long, in place of `steps * layers`.
  Overlap,
};

}  // namespace tw
