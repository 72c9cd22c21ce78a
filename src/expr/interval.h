#pragma once

#include <algorithm>
#include <span>

#include "expr/sizes.h"

namespace tw {

/// The integers from `begin` up to, but not including, `end`.
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] bool empty() const { return end <= begin; }
  [[nodiscard]] int64_t size() const { return empty() ? 0 : end - begin; }
  [[nodiscard]] Interval shifted(int64_t by) const { return {begin + by, end + by}; }
  [[nodiscard]] Interval within(Interval other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  [[nodiscard]] bool overlaps(Interval other) const { return !within(other).empty(); }
  [[nodiscard]] bool contains(Interval other) const {
    return other.empty() || (begin <= other.begin && other.end <= end);
  }
  /// The smallest interval that contains both.
  [[nodiscard]] Interval joined(Interval other) const {
    if (empty() || other.empty()) return empty() ? other : *this;
    return {std::min(begin, other.begin), std::max(end, other.end)};
  }
  bool operator==(const Interval&) const = default;
};

/// An interval that holds every value of a subscript, once sizes are known. Variable `n` is kept
/// within `box[n]`, and those past the end of `box` take their whole range. The result is empty if
/// one of those ranges is, and huge if the subscript depends on unchecked data.
[[nodiscard]] Interval interval_of(Expr index, std::span<const Interval> box, const Sizes& sizes);

}  // namespace tw
