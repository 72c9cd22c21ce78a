#pragma once

#include "plan/segment.h"

namespace tw {

/// An address as a plan holds it: an offset from one of the request's bases.
struct Place {
  static constexpr int kAbsolute = 0;
  static constexpr int kArena = 1;
  static constexpr int kScratch = 2;  ///< Of whichever worker runs the task.
  static constexpr int kFirstSlot = 3;

  int base = kAbsolute;
  int64_t offset = 0;
};

/// Where a tensor lies that is not in the arena.
[[nodiscard]] inline Place fixed_place(const SegmentTensor& tensor) {
  if (tensor.slot >= 0) return {Place::kFirstSlot + tensor.slot, 0};
  return {Place::kAbsolute, reinterpret_cast<intptr_t>(tensor.constant.data())};
}

}  // namespace tw
