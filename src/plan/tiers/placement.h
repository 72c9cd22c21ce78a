#pragma once

#include "plan/tiers/problem.h"

namespace tw {

/// A plan with addresses in one pool of fast memory.
struct PlacedTiers {
  struct Step {
    int64_t workspace = 0;
    std::vector<int64_t> offsets;  ///< By tensor. That of an absent one means nothing.
    /// For each tensor that is recomputed, in order: the workspace for that.
    std::vector<int64_t> recomputing;
  };
  TierPlan plan;
  std::vector<Step> steps;
  int64_t bytes = 0;
  double ns = 0;
};

/// A greedy plan that fits the capacity once holes are counted. It plans for less until it does.
/// Requires every step's footprint to fit.
///
/// Ensures: a tensor stays where it is while it is kept, and nothing overlaps within a step.
[[nodiscard]] PlacedTiers place_greedily(const TierProblem& problem);

/// The same for `plan_optimally`, in about so many seconds. Nothing if no solution fits.
[[nodiscard]] std::optional<PlacedTiers> place_optimally(const TierProblem& problem,
                                                         double seconds);

}  // namespace tw
