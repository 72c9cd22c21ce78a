#pragma once

#include "graph/fusion_rules.h"
#include "graph/graph.h"

namespace tw {

/// Which rules of the table to use.
struct RewriteChoice {
  bool relaxed_math = false;
  std::vector<Switch> switches;  ///< These win over `relaxed_math`.
};

/// Simplifies every Compute's body with the table in rules.cpp. A rule sees one body, so those
/// that span several operators apply once the operators have been inlined into each other.
///
/// Ensures: no check is lost. By default, NaN, Inf and signed zeros behave as before.
[[nodiscard]] Graph apply_rules(const Graph& graph, const RewriteChoice& choice);

/// The same for one expression.
[[nodiscard]] Expr apply_rules(Expr expr, const RewriteChoice& choice);

}  // namespace tw
