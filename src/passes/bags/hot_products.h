#pragma once

#include "graph/rewriter.h"
#include "passes/bags/bag_writer.h"

namespace tw {

/// Rewrites a float32 product with constant weights, where rows of the left factor, or parts of a
/// concatenation along them, are nearly all zeros:
///
///     one_hot(id) @ w                  becomes    w[id], or 0 if the id is out of range
///     sum(one_hot(ids)) @ w                       the sum of those
///     max(one_hot(ids)) @ w                       a bag in which a repeated id counts once
///     scatter(zeros, cells, x) @ w                a bag with the weights x
///
/// Skips: weights with a NaN or an Inf, which every zero would spread, and narrow parts.
/// Returns whether `node` has been dealt with. See `embedding_bags` for `keeps_kernels`.
[[nodiscard]] bool replace_hot_product(const Node& node, bool keeps_kernels, Rewriter& rewriter,
                                       BagWriter& writer);

}  // namespace tw
