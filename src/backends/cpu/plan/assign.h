#pragma once

#include <vector>

#include "backends/cpu/plan/chains.h"

namespace tw {

/// A task that has a worker and an estimated time, but no addresses yet.
struct PlacedTask {
  std::vector<Tile> tiles;
  /// What it touches of the arena and the slots, one entry a tensor.
  std::vector<Touch> touches;
  int unit = 0;
  int worker = 0;
  double start_ns = 0;
  double finish_ns = 0;
};

/// Cuts units into tasks and gives each a worker, after Rammer (OSDI 2020), by simulating a run.
///
/// A kernel ends soonest when it is shared out, and costs least when it stays whole. So it is
/// shared only among the workers that other ready work cannot fill. A task goes to the worker that
/// would start it first, which counts the wait for the tiles that it reads, and whose cache holds
/// its weights. Without `side_by_side`, kernels keep their order and each is shared out.
///
/// Ensures: tasks come in an order in which they can run, with those of one unit together.
[[nodiscard]] std::vector<PlacedTask> assign_tasks(const SizedSegment& sized,
                                                   const CostModel& costs,
                                                   const std::vector<Unit>& units, int workers,
                                                   bool side_by_side);

}  // namespace tw
