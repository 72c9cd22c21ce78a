#pragma once

#include "kernel/schedule.h"

namespace tw {

/// A deeper GEMM adds up its blocks in float64.
inline constexpr int64_t kDeepestFloatTotals = 65536;
/// The most that a GEMM's loop over K is unrolled.
inline constexpr int64_t kMostUnrolledSteps = 8;

/// `schedule`, with a float32 sum cut into blocks if one accumulator could take many terms, or if
/// the stage has blocks of its own.
///
/// A running sum of n terms can lose n ulp. In blocks it loses what one block does, and what the
/// sum of the blocks does, which is next to nothing where that is kept in float64.
///
/// Ensures: the blocks depend only on the stage's extents and on the lanes that run along its
///          terms, so tuning does not change a result.
[[nodiscard]] Schedule with_blocked_sum(const Stage& stage, const Schedule& schedule);

}  // namespace tw
