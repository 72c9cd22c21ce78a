#pragma once

#include <optional>

#include "graph/dependencies.h"
#include "graph/graph.h"

namespace tw {

/// `softmax(score(query . key)) . value`, over the variables of its last node and then the depth.
/// Loads name ValueIds.
struct AttentionMatch {
  /// What a model puts in place of the weights that a softmax makes NaN.
  enum class Zeros : uint8_t { None, MaskedRows, AllNan };

  Expr query;
  Expr key;
  Expr depth;
  Expr score;  ///< Reads the product as `score_product()`.
  Expr value;
  int column_axis = 0;
  Zeros zeros = Zeros::None;
  Origins origins;
};

/// `node` is the second product. Goes by what the nodes compute, so any spelling matches.
[[nodiscard]] std::optional<AttentionMatch> match_attention(const Graph& graph, const Uses& uses,
                                                            const Node& node);

}  // namespace tw
