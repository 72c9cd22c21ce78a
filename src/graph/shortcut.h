#pragma once

#include <optional>

#include "graph/graph.h"

namespace tw {

/// A sum with a cheaper formula that is good for nearly all results, as Winograd's is for a
/// convolution:
///
///     out[i] = applies(i) ? value(i) : sum over k of term(i, k)
///
/// It is encoded as the body of an ordinary sum, so code that ignores shortcuts is still correct.
/// A back end that recognises one runs the loop over `k` only where `applies` is false.
struct Shortcut {
  Expr applies;
  Expr value;
  Expr term;
};

/// The body of that sum. Its variables from `first_summed` on run over `summed`.
[[nodiscard]] Expr body_of(const Shortcut& shortcut, const Shape& summed, int first_summed);

/// The inverse of `body_of`.
[[nodiscard]] std::optional<Shortcut> find_shortcut(Reducer reducer, Expr body, const Shape& summed,
                                                    int first_summed);
[[nodiscard]] std::optional<Shortcut> find_shortcut(const Graph& graph, const Node& node);

}  // namespace tw
