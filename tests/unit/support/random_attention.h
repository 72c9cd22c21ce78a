#pragma once

#include "base/executable.h"
#include "graph/graph.h"
#include "support/random.h"

namespace tw::test {

/// Grouped attention over a past and some new steps, with every size but the heads' open.
struct RandomAttention {
  enum class Mask : uint8_t { None, Causal, Sliding, Lengths, Given, Count };

  explicit RandomAttention(Random& random);

  /// Half of them hold a NaN.
  [[nodiscard]] Tensors request(Random& random, int64_t steps, int64_t past) const;
  /// A penalty of 1e4 leaves a row that has no key only three digits.
  [[nodiscard]] double tolerance() const { return mask == Mask::Lengths ? 1e-3 : 1e-5; }

  int64_t groups;
  int64_t heads;
  int64_t depth;
  int64_t columns;
  Mask mask;
  Graph graph;
};

}  // namespace tw::test
