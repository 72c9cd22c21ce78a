#pragma once

#include "graph/directives.h"
#include "graph/graph.h"

namespace tw {

/// Drops the schedules that users wrote for other targets. It runs first, since other passes
/// may restructure only a node that has no schedule.
///
/// Ensures: a scheduled node has exactly one schedule, and equal schedules are one object, so that
///          equal nodes and kernels still compare equal.
[[nodiscard]] Graph select_schedules(const Graph& graph, ScheduleTarget target);

}  // namespace tw
