#include "backends/cpu/run/cpu_code.h"

#include <algorithm>

#include "backends/cpu/run/plan_chooser.h"
#include "backends/cpu/run/plan_tracer.h"

namespace tw {
namespace {

/// One request's launches and arena. It keeps them, so a warm segment allocates nothing.
class CpuRunner final : public SegmentRunner {
 public:
  CpuRunner(const Program& program, PlanCache& plans)
      : kernels_(program.kernels), plans_(plans), segments_(program.segment_count) {}

  void run(const Routine& routine, const Step& step, const Sizes& sizes, std::span<Tensor> slots,
           RequestStats& stats) override {
    const auto& action = std::get<SegmentStep>(step.action);
    auto& [chooser, launch, tracer] = segments_[action.number];
    if (chooser.prepare(action, plans_, sizes, launch)) tracer = {};

    const int64_t bytes = launch.memory_bytes();
    if (bytes > memory_.size()) memory_.reset(DType::U8, {&bytes, 1});
    bases_.resize(std::max(bases_.size(), Place::kFirstSlot + routine.slots.size()));
    for (const auto* used : {&step.inputs, &step.outputs}) {
      for (const int slot : *used)
        bases_[Place::kFirstSlot + slot] = reinterpret_cast<uintptr_t>(slots[slot].data());
    }
    stats.arena_bytes = std::max(stats.arena_bytes, bytes);
    stats.launches += launch.plan()->launches;
    Trace* const trace = Trace::current();
    Trace::Call* const timings =
        trace != nullptr ? tracer.add_calls(*trace, *launch.plan(), action.segment, kernels_, sizes)
                         : nullptr;
    if (const auto failure = launch.run(bases_, memory_.data(), timings))
      throw failure->as_error(*launch.plan(), action.segment, kernels_);
  }

 private:
  struct SegmentState {
    PlanChooser chooser;
    Launch launch;
    PlanTracer tracer;
  };

  std::span<const KernelInfo> kernels_;
  PlanCache& plans_;
  Tensor memory_;  ///< The arena and scratch of whichever segment is running.
  std::vector<uintptr_t> bases_;
  std::vector<SegmentState> segments_;
};

}  // namespace

std::shared_ptr<SegmentRunner> CpuCode::make_runner(const Program& program) {
  if (machine_code_) machine_code_->require_runnable();
  std::call_once(has_plans_, [&] {
    plans_.emplace(program.kernels, sources_, program.segment_count, observer_);
  });
  return std::make_shared<CpuRunner>(program, *plans_);
}

}  // namespace tw
