#pragma once

#include <memory>

#include "backends/cpu/plan/bind.h"
#include "backends/cpu/run/launch.h"
#include "backends/cpu/run/plan_cache.h"

namespace tw {

/// Keeps one launch supplied with a plan for the sizes at hand: an exact one if the cache has it,
/// and otherwise a range plan, bound in place. One thread at a time may call it.
class PlanChooser {
 public:
  /// Returns whether the launch's plan has changed. It is about to be run `runs` times.
  bool prepare(const SegmentStep& step, PlanCache& cache, const Sizes& sizes, Launch& launch,
               int64_t runs);

 private:
  void bind_range_plan(const SegmentStep& step, PlanCache& cache, const Sizes& sizes);

  Dims key_;  ///< The values of the step's symbols, for which the launch has a plan.
  Dims wanted_key_;
  Dims values_;  ///< Of the outline's formulas.
  CutChooser cuts_;
  Binder binder_;
  std::vector<int> ends_;  ///< Of the units of `range_`.
  std::shared_ptr<const RangePlan> range_;
  std::shared_ptr<Plan> bound_ = std::make_shared<Plan>();
};

}  // namespace tw
