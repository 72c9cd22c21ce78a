#pragma once

#include <string>

#include "graph/fusion_rules.h"
#include "graph/graph.h"

namespace tw {

/// What the user's rules say of one model node. Every pass that puts two nodes into one kernel asks
/// the functions below first. In a graph either all origins have limits, or none has.
struct FusionLimits {
  static constexpr int64_t kUnlimited = INT64_MAX;

  Stated<int64_t> level{3};
  Stated<bool> never;
  Stated<int64_t> max_nodes{kUnlimited};
  Stated<int64_t> max_scratch_bytes{kUnlimited};
  int sequence = -1;     ///< Which match of a `fuse` rule the node is part of.
  bool is_view = false;  ///< It only rearranges its input.
};

/// Why the rules keep two nodes out of one kernel, by a kind of fusion that starts at `level`.
/// Empty if they do not. The parts of one model node may always be fused.
[[nodiscard]] std::string rule_against_fusing(const Origins& a, const Origins& b, int level);

/// Whether the rules ask for all of `a` and `b` in one kernel.
[[nodiscard]] bool in_one_sequence(const Origins& a, const Origins& b);
[[nodiscard]] bool in_any_sequence(const Origins& origins);

/// Whether a view has to be a copy of its own, and not part of its readers' subscripts.
[[nodiscard]] bool must_be_copied(const Origins& view);

/// Whether the node may be computed by another algorithm.
[[nodiscard]] bool may_restructure(const Origins& origins);
/// Whether it may also be merged with any number of nodes that do the same thing.
[[nodiscard]] bool may_merge(const Origins& origins);

/// The tightest cap on the private memory that a kernel with these nodes passes rows through.
[[nodiscard]] Stated<int64_t> scratch_cap(const Origins& origins);

/// Whether there are rules to ask about at all.
[[nodiscard]] bool has_limits(const Origins& origins);

}  // namespace tw
