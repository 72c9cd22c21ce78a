#pragma once

#include "graph/graph.h"

namespace tw {

// Passes that take work out of loops, in the order in which they run. They leave what they replace
// for `dead_code`.

/// Loop-invariant code motion: computes before a loop what is the same in all its iterations.
///
/// Ensures: a loop that runs zero times fails no check for it, and pays only for elementwise work.
///          Anything else is hoisted into a Branch on the loop's flag.
/// Skips:   work on constants alone, and maps that would store more bytes than they read.
[[nodiscard]] Graph hoist_invariants(const Graph& graph);

/// Makes the trip count of each loop that only counters can stop a size, which `trip_count` finds
/// and the loop's stacks have as their height. A count that depends on data is read before the
/// loop.
[[nodiscard]] Graph count_loops(const Graph& graph);

/// Computes a counted loop's input projections for all steps at once, as one GEMM before the loop:
///
///     h = f(concat(x[t], h) @ W)    becomes    p = x @ W[:k];  h = f(p[t] + h @ W[k:])
///
/// Ensures: only the steps that the loop will take are computed.
/// Skips:   loops that data may stop, and requests whose projections would be large or whose steps
///          have rows enough for a GEMM. Where sizes decide that, a Branch holds both loops.
[[nodiscard]] Graph hoist_projections(const Graph& graph);

}  // namespace tw
