#pragma once

#include <optional>

#include "graph/graph.h"

namespace tw {

/// The columns of scores that a kernel holds at a time. A run is a whole number of them. A guess,
/// and a multiple of the width of every default micro-kernel.
inline constexpr int64_t kShortlistBlock = 256;

/// The call `shortlist` of library/top_k.h, which a product's kernel may make of its own results.
struct Shortlist {
  bool greatest = true;
  int64_t run_length = 0;
  Expr length;  ///< Of a line.
  Expr width;   ///< Of a run's part.

  bool operator==(const Shortlist&) const = default;
};

[[nodiscard]] inline std::optional<Shortlist> as_shortlist(const Graph& graph, const Node& node) {
  const auto* call = node.as<LibraryCall>();
  if (call == nullptr || call->function != "shortlist") return std::nullopt;
  return Shortlist{call->ints[1] != 0, call->ints[2],
                   graph.type(node.inputs[0]).shape[call->ints[0]],
                   graph.type(node.outputs[0]).shape.back()};
}

}  // namespace tw
