#pragma once

#include "graph/graph.h"

namespace tw {

/// Simplifies every Compute's body with the table in rules.cpp. A rule sees one body, so those
/// that span several operators apply once the operators have been inlined into each other.
///
/// Ensures: no check is lost. Without `relaxed_math`, NaN, Inf and signed zeros behave as before.
[[nodiscard]] Graph apply_rules(const Graph& graph, bool relaxed_math);

/// The same for one expression.
[[nodiscard]] Expr apply_rules(Expr expr, bool relaxed_math);

}  // namespace tw
