#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "graph/graph.h"

namespace tw {

/// The equalities of sizes that a graph's Require nodes state.
class RequiredSizes {
 public:
  /// Those inside loops and branches hold only where they run, so they are hints and no proof.
  enum class Where : uint8_t { Always, InAnyArm };
  RequiredSizes(const Graph& graph, Where where) { collect(graph, where); }

  [[nodiscard]] bool equal(Expr a, Expr b) const { return a == b || stated_.contains(eq(a, b)); }
  [[nodiscard]] std::optional<int64_t> value_of(Expr size) const;

 private:
  void collect(const Graph& graph, Where where);
  void add(Expr condition);

  std::unordered_set<Expr> stated_;
  std::unordered_map<Expr, int64_t> values_;
};

}  // namespace tw
