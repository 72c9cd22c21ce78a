#pragma once

#include <algorithm>
#include <vector>

#include "expr/interval.h"

namespace tw {

/// Gives each stay in turn the lowest place that is free for all its steps. Returns the bytes used.
/// A Stay has the Interval `steps`, `bytes` and `offset`.
template <typename Stay>
int64_t first_fit(std::vector<Stay>& stays, int steps) {
  std::vector<std::vector<Interval>> taken(steps);
  int64_t end = 0;
  for (Stay& stay : stays) {
    std::vector<Interval> others;
    for (int64_t step = stay.steps.begin; step < stay.steps.end; ++step)
      others.insert(others.end(), taken[step].begin(), taken[step].end());
    std::ranges::sort(others, {}, &Interval::begin);
    stay.offset = 0;
    for (const Interval& other : others) {
      if (other.begin >= stay.offset + stay.bytes) break;
      stay.offset = std::max(stay.offset, other.end);
    }
    for (int64_t step = stay.steps.begin; step < stay.steps.end; ++step)
      taken[step].push_back({stay.offset, stay.offset + stay.bytes});
    end = std::max(end, stay.offset + stay.bytes);
  }
  return end;
}

}  // namespace tw
