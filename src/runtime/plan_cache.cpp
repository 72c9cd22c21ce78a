#include "runtime/plan_cache.h"

#include <algorithm>

namespace tw {

PlanCache::PlanCache(const Program& program, PlanObserver observer)
    : program_(program), observer_(std::move(observer)), recent_(program.segment_count) {}

std::shared_ptr<const Plan> PlanCache::plan_for(const SegmentStep& step, const Dims& key,
                                                const Sizes& sizes) {
  constexpr size_t kPlansKept = 256;
  std::list<Entry>& entries = recent_[step.number];
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = std::ranges::find(entries, key, &Entry::key); found != entries.end()) {
      entries.splice(entries.begin(), entries, found);
      return found->plan;
    }
  }
  // Planning happens outside the lock, so that it holds up no request of a known size.
  auto plan = std::make_shared<const Plan>(
      make_plan(step.segment, program_.kernels, sizes, program_.plan_options));
  if (observer_) observer_(*plan, step, program_, sizes);
  const std::lock_guard lock(mutex_);
  entries.push_front({key, plan});
  if (entries.size() > kPlansKept) entries.pop_back();
  return plan;
}

}  // namespace tw
