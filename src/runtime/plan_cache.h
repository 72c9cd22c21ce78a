#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/program.h"

namespace tw {

/// Called with each new plan, before it first runs.
using PlanObserver =
    std::function<void(const Plan&, const SegmentStep&, const Program&, const Sizes&)>;

/// The plans of a program's segments, for the sizes met most recently. Safe to share among threads.
class PlanCache {
 public:
  PlanCache(const Program& program, PlanObserver observer);

  /// `key` is the values of the step's symbols.
  [[nodiscard]] std::shared_ptr<const Plan> plan_for(const SegmentStep& step, const Dims& key,
                                                     const Sizes& sizes);

 private:
  struct Entry {
    Dims key;
    std::shared_ptr<const Plan> plan;
  };
  const Program& program_;
  PlanObserver observer_;
  std::mutex mutex_;
  std::vector<std::list<Entry>> recent_;  ///< For each segment, newest first.
};

}  // namespace tw
