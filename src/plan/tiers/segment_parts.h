#pragma once

#include <span>
#include <vector>

#include "expr/interval.h"
#include "plan/segment.h"

namespace tw {

/// Every tensor starts at a multiple of this in fast memory.
inline constexpr int64_t kTierAlignment = 128;

[[nodiscard]] inline int64_t tier_bytes(int64_t bytes) {
  return (bytes + kTierAlignment - 1) / kTierAlignment * kTierAlignment;
}

/// Some consecutive uses of a segment, as a segment that can be planned and run by itself.
struct SegmentPart {
  /// What only these uses touch stays in its arena. Every other tensor, constants included, has a
  /// slot: its position in `ports`.
  Segment segment;
  struct Port {
    int tensor = 0;  ///< Of the whole segment.
    bool written = false;
  };
  std::vector<Port> ports;
};

/// Cuts a segment into the steps between which tensors may change tiers.
class SegmentCutter {
 public:
  SegmentCutter(const Segment& segment, std::span<const KernelInfo> kernels, const Sizes& sizes);

  /// Runs of uses, each as long as it can be with at most so many bytes of weights.
  [[nodiscard]] std::vector<Interval> cut_by_weights(int64_t most_bytes) const;
  /// Where to cut two or more uses in two: near the middle, and where little is alive.
  [[nodiscard]] int64_t narrowest_cut(Interval uses) const;
  [[nodiscard]] SegmentPart part(Interval uses) const;

 private:
  const Segment& segment_;
  std::vector<int64_t> bytes_;
  std::vector<int> writers_;
  std::vector<int> last_users_;
};

}  // namespace tw
