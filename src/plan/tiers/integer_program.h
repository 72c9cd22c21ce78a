#pragma once

#include "plan/tiers/problem.h"

namespace tw {

/// The best plan that COIN-OR CBC finds in so many seconds, starting from a legal one. The program
/// `cbc`, or the one that TILEWRIGHT_CBC names, runs as a process, so its memory is not the
/// model's.
///
/// After AutoTM (ASPLOS 2020), each tensor is a flow over steps and tiers, each step has a
/// capacity, and the objective is `time_of`. A transfer is at most four steps from the first use
/// that needs it.
///
/// Ensures: the result is legal, and no slower than `start`. Nothing if CBC is absent or fails, or
///          the program would be too large to be worth solving.
[[nodiscard]] std::optional<TierPlan> plan_optimally(const TierProblem& problem,
                                                     const TierPlan& start, double seconds);

}  // namespace tw
