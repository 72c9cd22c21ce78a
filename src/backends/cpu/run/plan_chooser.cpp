#include "backends/cpu/run/plan_chooser.h"

namespace tw {

bool PlanChooser::prepare(const SegmentStep& step, PlanCache& cache, const Sizes& sizes,
                          Launch& launch, int64_t runs) {
  wanted_key_.clear();
  for (const Expr symbol : step.symbols) wanted_key_.push_back(sizes(symbol));
  const bool same_sizes = launch.plan() != nullptr && wanted_key_ == key_;
  if (same_sizes && launch.plan() != bound_.get()) return false;
  if (!same_sizes) key_ = wanted_key_;

  // A profile shows the plan that a repeated request ends up with.
  const Refinement refinement = cache.refinement();
  const bool at_once = refinement == Refinement::AtOnce ||
                       (refinement == Refinement::WhenRepeated && Trace::current() != nullptr);
  if (auto exact = at_once ? cache.make_exact(step, key_, sizes) : cache.find_exact(step, key_)) {
    launch.set_plan(std::move(exact));
    return true;
  }
  if (!same_sizes) {
    // A worker that came late to the last request may still be reading the plan.
    launch.set_plan(nullptr);
    bind_range_plan(step, cache, sizes);
    launch.set_plan(bound_);
  }
  if (refinement == Refinement::WhenRepeated)
    cache.count_run(step, key_, sizes, bound_->estimated_ns * static_cast<double>(runs));
  return !same_sizes;
}

void PlanChooser::bind_range_plan(const SegmentStep& step, PlanCache& cache, const Sizes& sizes) {
  const Outline& outline = cache.sources.outlines[step.number];
  evaluate_formulas(outline, sizes, values_);
  const Cuts& cuts = cuts_.choose(outline, cache.kernels, values_, cache.sources.options);
  if (range_ == nullptr || cuts.ends != ends_) {
    range_ = cache.range_plan(step, cuts.ends);
    ends_ = cuts.ends;
  }
  binder_.bind(*range_, outline, cache.kernels, values_, cuts, cache.sources.options, *bound_);
  if (cache.checks_plans()) check_plan(*bound_, step.segment, cache.kernels, sizes);
}

}  // namespace tw
