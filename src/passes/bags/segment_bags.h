#pragma once

#include "graph/rewriter.h"
#include "passes/bags/bag_writer.h"

namespace tw {

/// Makes bags of a scatter that adds up float32 rows, or takes their maximum, in a uniform target.
/// Its entries are traced back through the steps that only rearrange them, which then lose their
/// readers, and take with them the sizes that they read from data:
///
///     Unique, and a gather at its inverse    are left out
///     Where, and gathers at what it finds    become a mask on the entries before it
///     the filling of empty rows              becomes a choice after the bags are pooled
///
/// A scatter that counts entries, and the flags of empty rows, come from the bags' offsets.
/// Returns whether `node` has been dealt with.
[[nodiscard]] bool replace_segment_step(const Node& node, Rewriter& rewriter, BagWriter& writer);

}  // namespace tw
