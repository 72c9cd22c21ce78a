#pragma once

#include <algorithm>
#include <vector>

#include "expr/interval.h"

namespace tw {

/// Gives each live range, in order, the lowest offset that is free for all its steps. Returns the
/// bytes used. A LiveRange has the Interval `steps`, `bytes` and `offset`.
template <typename LiveRange>
int64_t first_fit(std::vector<LiveRange>& ranges, int steps) {
  std::vector<std::vector<Interval>> taken(steps);
  int64_t end = 0;
  for (LiveRange& range : ranges) {
    std::vector<Interval> others;
    for (int64_t step = range.steps.begin; step < range.steps.end; ++step)
      others.insert(others.end(), taken[step].begin(), taken[step].end());
    std::ranges::sort(others, {}, &Interval::begin);
    range.offset = 0;
    for (const Interval& other : others) {
      if (other.begin >= range.offset + range.bytes) break;
      range.offset = std::max(range.offset, other.end);
    }
    for (int64_t step = range.steps.begin; step < range.steps.end; ++step)
      taken[step].push_back({range.offset, range.offset + range.bytes});
    end = std::max(end, range.offset + range.bytes);
  }
  return end;
}

}  // namespace tw
