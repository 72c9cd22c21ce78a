#pragma once

#include <cstdint>
#include <map>

#include "expr/interval.h"

namespace tw {

/// A value for every address, stored once for each run of addresses that were treated alike.
template <typename T>
class RangeMap {
 public:
  /// Calls `body` on the value of each run within `range`. Changes apply to that part alone.
  template <typename Body>
  void for_each(Interval range, const Body& body) {
    if (range.empty()) return;
    const auto last = cut_at(range.end);
    for (auto run = cut_at(range.begin); run != last; ++run) body(run->second);
  }

  void assign(Interval range, T value) {
    if (range.empty()) return;
    const auto last = cut_at(range.end);
    const auto first = cut_at(range.begin);
    first->second = std::move(value);
    runs_.erase(std::next(first), last);
  }

 private:
  auto cut_at(int64_t address) {
    const auto before = std::prev(runs_.upper_bound(address));
    return runs_.try_emplace(before, address, before->second);
  }

  std::map<int64_t, T> runs_{{INT64_MIN, T()}};
};

}  // namespace tw
