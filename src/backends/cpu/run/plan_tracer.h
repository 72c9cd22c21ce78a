#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/plan/plan.h"
#include "base/trace.h"

namespace tw {

/// Describes the calls of one plan to traces. It works out their FLOPs and bytes only once, so that
/// traced requests follow each other as closely as others do.
class PlanTracer {
 public:
  /// Appends an entry for each call, with no times yet, and returns the first.
  Trace::Call* add_calls(Trace& trace, const Plan& plan, const Segment& segment,
                         std::span<const KernelInfo> kernels, const Sizes& sizes);

 private:
  std::vector<Trace::Call> calls_;  ///< Their groups are positions in the segment.
  std::shared_ptr<const std::vector<Trace::Block>> blocks_;
  double outside_bytes_ = 0;
};

}  // namespace tw
