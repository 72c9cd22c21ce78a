#pragma once

#include <vector>

#include "base/trace.h"
#include "plan/plan.h"

namespace tw {

/// Describes the calls of one plan to traces. It works out their operations and bytes only once, so
/// that traced requests follow each other as closely as others do.
class PlanTracer {
 public:
  /// Appends an entry for each call, with no times yet, and returns the first.
  Trace::Call* add_calls(Trace& trace, const Plan& plan, const Segment& segment,
                         std::span<const KernelInfo> kernels, const Sizes& sizes);

 private:
  std::vector<Trace::Call> calls_;  ///< Their groups are positions in the segment.
};

}  // namespace tw
