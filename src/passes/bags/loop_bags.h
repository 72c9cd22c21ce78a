#pragma once

#include "graph/dependencies.h"
#include "graph/rewriter.h"
#include "passes/bags/bag_writer.h"

namespace tw {

/// Computes all the iterations of a loop at once, if they are independent and each reduces slices
/// whose bounds come from data. Both of PyTorch's exporters write EmbeddingBag so:
///
///     for b: stack(sum(table[ids[offsets[b] : offsets[b + 1]]]))
///
/// Each such reduction becomes bags. The maps and branches around it become one map over the stack.
///
/// Where each slice ends at the next one's start, as here, the bounds are offsets: one that is
/// negative, decreases or passes the end fails the request, as it does in PyTorch. Any other bounds
/// are clamped as the loop would have done.
///
/// Returns whether `node` has been dealt with. `uses` are those of the source.
[[nodiscard]] bool replace_bag_loop(const Node& node, const Uses& uses, Rewriter& rewriter,
                                    BagWriter& writer);

}  // namespace tw
