#pragma once

#include <optional>

#include "graph/graph.h"

namespace tw {

/// A quantised number: `(level - zero) * scale`, or 0 outside `inside`. Loads name ValueIds.
struct Levels {
  Expr level;   ///< Int32: a widened byte, or a bit field.
  DType dtype;  ///< Of that byte.
  int bits = 8;
  Expr zero;   ///< Int32, and in the range of `dtype`.
  Expr scale;  ///< Float32. Undefined for an integer.
  Expr inside;

  /// With variable `n` replaced by `values[n]`.
  [[nodiscard]] Levels at(std::span<const Expr> values) const;
};

/// Sees through the maps that compute `value`, whichever operators they came from.
[[nodiscard]] std::optional<Levels> levels_of(const Graph& graph, Expr value);

}  // namespace tw
