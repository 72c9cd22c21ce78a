#include "runtime/plan_tracer.h"

#include "plan/sized_segment.h"

namespace tw {

Trace::Call* PlanTracer::add_calls(Trace& trace, const Plan& plan, const Segment& segment,
                                   std::span<const KernelInfo> kernels, const Sizes& sizes) {
  if (calls_.empty()) {
    const SizedSegment sized(segment, kernels, sizes);
    for (const Call& call : plan.calls) {
      const std::vector<Interval> box = plan.box_of(call, sized.kernel(call.use));
      calls_.push_back({.group = call.use, .operations = sized.work(call.use, box)});
      for (const Touch& touch : sized.touches(call.use, box)) calls_.back().bytes += touch.bytes;
    }
  }
  const auto [entry, added] = trace.first_groups.try_emplace(&segment, trace.groups.size());
  for (size_t use = 0; added && use < segment.uses.size(); ++use) {
    trace.groups.push_back({segment.uses[use].kernel, segment.uses[use].nodes});
  }
  const size_t first = trace.calls.size();
  for (const Trace::Call& call : calls_) trace.calls.emplace_back(call).group += entry->second;
  return trace.calls.data() + first;
}

}  // namespace tw
