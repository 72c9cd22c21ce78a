#pragma once

#include <vector>

#include "backends/cpu/plan/cost_model.h"

namespace tw {

/// Kernels that are planned as one: either a single kernel, or a chain that runs tile by tile.
struct Unit {
  std::vector<int> uses;
  /// For a chain: its tasks. Each is the tiles that one worker computes, in order, to take one
  /// share of the results through all the kernels. Tensors that only the chain reads never reach
  /// the arena. Tasks do not depend on each other: where two need the same rows, both compute them.
  std::vector<std::vector<Tile>> tasks;
  double task_ns = 0;
};

/// Keeps tiles in cache, after Welder (OSDI 2023): an output tile is propagated backwards through
/// the index maps, and the kernels that feed it run depth-first on just that much.
///
/// Two kinds of chain are tried, and kept where the cost model prefers them. Samples of a batch go
/// through a run of any length, at the price of reading its weights once a task. A few rows go
/// through a few kernels (image rows through expand, depthwise and project; query rows through
/// attention), at the price of recomputing borders. The second kind also nests inside the first.
///
/// Ensures: every use is in one unit, and units come in an order in which they can run.
[[nodiscard]] std::vector<Unit> form_chains(const SizedSegment& sized, const CostModel& costs,
                                            int workers);

/// Whether anything but `uses`, which are sorted, needs this tensor.
[[nodiscard]] bool outlives(const SizedSegment& sized, int tensor, const std::vector<int>& uses);

}  // namespace tw
