#include "backends/cpu/run/plan_cache.h"

#include <algorithm>
#include <cstdlib>

#include "base/background.h"
#include "base/process.h"

namespace tw {
namespace {

// Guesses. Among more sizes than are watched, none comes often enough to be worth an exact plan.
constexpr size_t kPlansKept = 16;
constexpr size_t kSizesWatched = 8;

Refinement refinement_of(const PlanSources& sources) {
  const std::string kind = environment_or("TILEWRIGHT_PLANS", "");
  if (sources.outlines.empty() || kind == "exact") return Refinement::AtOnce;
  return kind == "range" ? Refinement::Never : sources.options.refinement;
}

/// Moves the entry with this key to the front, and returns whether there is one.
template <typename List, typename Key>
bool bring_forward(List& recent, const Key& key) {
  const auto found = std::ranges::find(recent, key, &List::value_type::first);
  if (found == recent.end()) return false;
  recent.splice(recent.begin(), recent, found);
  return true;
}

/// Whether an exact plan is likely to save more than it costs to make.
bool repays_planning(int64_t runs, double ns, const Segment& segment) {
  constexpr double kPlanningNsPerKernel = 200'000;  // Measured on MiniLM.
  // Guesses: a size will go on coming once it has run for long, and either often or for many times
  // as long as planning takes.
  constexpr int64_t kManyRuns = 16;
  constexpr double kLongNs = 10e6;
  constexpr double kManyPlannings = 20;
  const double planning_ns = kPlanningNsPerKernel * static_cast<double>(segment.uses.size());
  return (runs >= kManyRuns && ns >= kLongNs) ||
         (runs >= 2 && ns >= kManyPlannings * planning_ns + kLongNs);
}

}  // namespace

PlanCache::PlanCache(std::span<const KernelInfo> kernels, const PlanSources& sources,
                     int segment_count, PlanObserver observer)
    : kernels(kernels),
      sources(sources),
      observer_(std::move(observer)),
      checks_plans_(std::getenv("TILEWRIGHT_CHECK_PLANS") != nullptr),
      refinement_(refinement_of(sources)),
      segments_(segment_count) {}

PlanCache::~PlanCache() {
  if (refining_.valid()) refining_.wait();
}

std::shared_ptr<const RangePlan> PlanCache::range_plan(const SegmentStep& step,
                                                       const std::vector<int>& ends) {
  auto& ranges = segments_[step.number].ranges;
  if (const std::scoped_lock lock(mutex_); bring_forward(ranges, ends))
    return ranges.front().second;

  const Outline& outline = sources.outlines[step.number];
  const auto plan = std::make_shared<const RangePlan>(
      make_range_plan(step.segment, kernels, outline, ends,
                      sources.options.whole_model ? Overlap::SmallUnits : Overlap::None));
  if (checks_plans_) check_range_plan(*plan, step.segment, kernels, outline);
  const std::scoped_lock lock(mutex_);
  ranges.emplace_front(ends, plan);
  if (ranges.size() > kPlansKept) ranges.pop_back();
  return plan;
}

std::shared_ptr<const Plan> PlanCache::find_exact(const SegmentStep& step, const Dims& key) {
  auto& exact = segments_[step.number].exact;
  const std::scoped_lock lock(mutex_);
  return bring_forward(exact, key) ? exact.front().second : nullptr;
}

std::shared_ptr<const Plan> PlanCache::make_exact(const SegmentStep& step, const Dims& key,
                                                  const Sizes& sizes) {
  if (auto known = find_exact(step, key)) return known;
  const auto plan =
      std::make_shared<const Plan>(make_plan(step.segment, kernels, sizes, sources.options));
  if (observer_) observer_(*plan, step, kernels, sizes);
  if (checks_plans_) check_plan(*plan, step.segment, kernels, sizes);
  SegmentPlans& plans = segments_[step.number];
  const std::scoped_lock lock(mutex_);
  plans.exact.emplace_front(key, plan);
  if (plans.exact.size() > kPlansKept) {
    plans.exact.pop_back();
    plans.patience *= 2;
  }
  return plan;
}

void PlanCache::count_run(const SegmentStep& step, const Dims& key, const Sizes& sizes, double ns) {
  SegmentPlans& plans = segments_[step.number];
  auto& demands = plans.demands;
  const std::scoped_lock lock(mutex_);
  if (!bring_forward(demands, key)) {
    if (demands.size() < kSizesWatched) demands.emplace_back();
    demands.splice(demands.begin(), demands, --demands.end());
    demands.front().first = key;
    demands.front().second = {};
  }
  Demand& demand = demands.front().second;
  demand = {demand.runs + 1, demand.ns + ns};
  if (!repays_planning(demand.runs, demand.ns / plans.patience, step.segment)) return;
  if (refining_.valid()) {
    if (refining_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;
    refining_.get();  // Rethrows what the background job threw.
  }
  if (bring_forward(plans.exact, key)) return;

  const auto task = std::make_shared<std::packaged_task<void()>>(
      [this, &step, key, sizes] { static_cast<void>(make_exact(step, key, sizes)); });
  std::future<void> done = task->get_future();
  if (start_in_background([task] { (*task)(); })) refining_ = std::move(done);
}

}  // namespace tw
