#include "backends/cpu/run/plan_tracer.h"

#include "plan/sized_segment.h"
#include "runtime/trace_steps.h"

namespace tw {
namespace {

std::vector<Trace::Call> describe_calls(const Plan& plan, const SizedSegment& sized,
                                        const std::vector<Trace::Call>& wholes) {
  std::vector<Trace::Call> calls;
  for (const Call& call : plan.calls) {
    double share = 1 / static_cast<double>(sized.rows(call.use) * sized.columns(call.use));
    for (const Interval& range : plan.box_of(call, sized.kernel(call.use)))
      share *= static_cast<double>(range.size());
    const Trace::Call& whole = wholes[call.use];
    calls.push_back({.group = call.use,
                     .flops = share * whole.flops,
                     .bytes = share * whole.bytes,
                     .outside_bytes = share * whole.outside_bytes});
  }
  return calls;
}

double distinct_outside_bytes(const SizedSegment& sized) {
  std::vector<int64_t> touched(sized.segment.tensors.size());
  int64_t total = 0;
  for (const int use : sized.uses()) {
    for (const Touch& touch : sized.touches(sized.whole(use))) {
      if (touch.tensor < 0 || sized.in_arena(touch.tensor)) continue;
      const int64_t more = std::min(touch.bytes, sized.bytes(touch.tensor) - touched[touch.tensor]);
      touched[touch.tensor] += more;
      total += more;
    }
  }
  return static_cast<double>(total);
}

/// The pieces of tensors that pass between one task's kernels. They are shown past the arena, in
/// the scratch of the worker that the task is planned for.
void add_scratch_blocks(const Plan& plan, const SizedSegment& sized, const Task& task,
                        std::vector<Trace::Block>& blocks) {
  std::map<int, std::pair<Interval, std::vector<int>>> by_tensor;
  for (int index = task.first_call; index < task.first_call + task.call_count; ++index) {
    const Call& call = plan.calls[index];
    const auto touches = sized.touches(call.use, plan.box_of(call, sized.kernel(call.use)));
    for (int i = 0; i < call.place_count; ++i) {
      const Place& place = plan.places[call.first_place + i];
      const auto [tensor, first] = sized.segment.uses[call.use].operands[i];
      if (place.base != Place::kScratch || tensor < 0) continue;
      auto& [span, calls] = by_tensor[tensor];
      if (touches[i].written) span = span.joined(touches[i].span.shifted(place.offset - first));
      calls.push_back(index);
    }
  }
  const int64_t start = plan.arena_bytes + task.worker * plan.scratch_bytes;
  for (auto& [tensor, piece] : by_tensor)
    blocks.push_back({start + piece.first.begin, piece.first.size(), std::move(piece.second)});
}

std::vector<Trace::Block> arena_blocks(const Plan& plan, const SizedSegment& sized) {
  std::vector<Trace::Block> blocks(sized.segment.tensors.size());
  for (int index = 0; index < std::ssize(plan.calls); ++index) {
    const Call& call = plan.calls[index];
    for (int i = 0; i < call.place_count; ++i) {
      const Place& place = plan.places[call.first_place + i];
      const auto [tensor, first] = sized.segment.uses[call.use].operands[i];
      if (place.base != Place::kArena || tensor < 0) continue;
      blocks[tensor].offset = place.offset - first;
      blocks[tensor].bytes = sized.bytes(tensor);
      blocks[tensor].calls.push_back(index);
    }
  }
  for (const Task& task : plan.tasks) add_scratch_blocks(plan, sized, task, blocks);
  std::erase_if(blocks, [](const Trace::Block& block) { return block.bytes == 0; });
  return blocks;
}

}  // namespace

Trace::Call* PlanTracer::add_calls(Trace& trace, const Plan& plan, const Segment& segment,
                                   std::span<const KernelInfo> kernels, const Sizes& sizes) {
  if (blocks_ == nullptr) {
    const SizedSegment sized(segment, kernels, sizes);
    calls_ = describe_calls(plan, sized, whole_calls(segment, kernels, sizes));
    blocks_ = std::make_shared<const std::vector<Trace::Block>>(arena_blocks(plan, sized));
    outside_bytes_ = distinct_outside_bytes(sized);
  }
  const auto [entry, added] = trace.first_groups.try_emplace(&segment, trace.groups.size());
  for (size_t use = 0; added && use < segment.uses.size(); ++use) {
    const int number = segment.uses[use].kernel;
    trace.groups.push_back({kernels[number].library != nullptr ? -1 : number,
                            segment.uses[use].nodes, "", kernels[number].speed});
  }
  const size_t first = trace.calls.size();
  trace.runs.push_back({first, plan.workers(), blocks_, outside_bytes_});
  for (const Trace::Call& call : calls_) trace.calls.emplace_back(call).group += entry->second;
  return trace.calls.data() + first;
}

}  // namespace tw
