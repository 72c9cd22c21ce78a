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

void trace_library_call(Trace& trace, const LibraryStep::Member& member, Trace::Call call) {
  if (trace.device.estimated) {
    call.end_ns += trace.last_end_ns() - call.start_ns;
    call.start_ns = trace.last_end_ns();
  }
  const auto [entry, added] = trace.first_groups.try_emplace(&member, trace.groups.size());
  if (added) trace.groups.push_back({-1, member.nodes});
  call.group = entry->second;
  trace.calls.push_back(call);
}

}  // namespace tw
