#include "runtime/trace_steps.h"

#include "plan/sized_segment.h"

namespace tw {

std::vector<Trace::Call> whole_calls(const Segment& segment, std::span<const KernelInfo> kernels,
                                     const Sizes& sizes) {
  const SizedSegment sized(segment, kernels, sizes);
  std::vector<Trace::Call> wholes(segment.uses.size());
  for (const int use : sized.uses()) {
    wholes[use].flops = static_cast<double>(sizes(sized.kernel(use).flops));
    for (const Touch& touch : sized.touches(sized.whole(use))) {
      const auto bytes = static_cast<double>(touch.bytes);
      wholes[use].bytes += bytes;
      if (!sized.in_arena(touch.tensor)) wholes[use].outside_bytes += bytes;
    }
  }
  return wholes;
}

void trace_library_call(Trace& trace, const Step& step, std::span<const Tensor> slots,
                        int64_t start_ns) {
  Trace::Call call{.start_ns = start_ns, .end_ns = Trace::now_ns()};
  if (trace.device.estimated) {
    call.start_ns = trace.last_end_ns();
    call.end_ns += call.start_ns - start_ns;
  }
  const auto [entry, added] = trace.first_groups.try_emplace(&step, trace.groups.size());
  if (added) trace.groups.push_back({-1, std::get<LibraryStep>(step.action).nodes});
  call.group = entry->second;
  for (const auto* indices : {&step.inputs, &step.outputs}) {
    for (const int index : *indices) call.bytes += static_cast<double>(slots[index].bytes());
  }
  trace.calls.push_back(call);
}

}  // namespace tw
