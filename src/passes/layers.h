#pragma once

#include <cstdint>

namespace tw {

/// How a stack of recurrent layers is to run.
enum class Layers : uint8_t {
  /// One layer after another, each with all its input projections as one GEMM. The least work.
  Sequential,
  /// As a wavefront: the critical path is `steps + layers` long, in place of `steps * layers`.
  Overlap,
};

}  // namespace tw
