#pragma once

#include <map>

#include "graph/graph.h"

namespace tw {

/// Adds the narrow operands of GEMMs to a graph. All Loads name its values.
class NarrowOperands {
 public:
  explicit NarrowOperands(Graph& graph) : graph_(graph) {}

  /// Whether `add` can fill up the axis that `term` runs along.
  [[nodiscard]] static bool can_pad(const Shape& shape, std::span<const Expr> at, Expr term);

  /// A read, at the subscripts `at`, of a tensor of that `shape` whose elements are `body`. Equal
  /// tensors are shared. If `padded_term` is a longer variable than `term`, their axis comes last
  /// and is filled up with zeros.
  [[nodiscard]] Expr add(Shape shape, Expr body, Indices at, Expr term, Expr padded_term,
                         const Origins& origins);

 private:
  Graph& graph_;
  std::multimap<uint64_t, ValueId> by_hash_;
};

}  // namespace tw
