#pragma once

#include "plan/tiers/problem.h"

namespace tw {

// Both require every step's footprint to fit the capacity.

/// Starts with everything kept. Where a step then overflows, it evicts what is needed last, weights
/// before results, and prefetches that in the step before its next use. It never recomputes.
[[nodiscard]] TierPlan plan_greedily(const TierProblem& problem);

/// Keeps nothing from one step to the next, and so cannot suffer from fragmentation.
[[nodiscard]] TierPlan plan_barely(const TierProblem& problem);

}  // namespace tw
