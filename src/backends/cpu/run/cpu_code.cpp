#include "backends/cpu/run/cpu_code.h"

#include <algorithm>

#include "backends/cpu/run/first_error.h"
#include "backends/cpu/run/plan_chooser.h"
#include "backends/cpu/run/plan_tracer.h"
#include "backends/cpu/run/task_counter.h"

namespace tw {
namespace {

/// One request's launches and arena. It keeps them, so a warm segment allocates nothing.
class CpuRunner final : public SegmentRunner {
 public:
  CpuRunner(const Program& program, PlanCache& plans)
      : kernels_(program.kernels),
        plans_(plans),
        segments_(program.segment_count),
        loose_tasks_(plans.sources.options.workers) {}

  void run(const Routine& routine, const Step& step, const Sizes& sizes, std::span<Tensor> slots,
           RequestStats& stats) override {
    SegmentState& state = start(routine, step, sizes, stats, 1);
    run_once(state, step, sizes, slots);
  }

  void repeat(const Routine& routine, const Step& step, const Sizes& sizes, std::span<Tensor> slots,
              RequestStats& stats, int64_t count, FunctionRef<void()> prepare) override {
    SegmentState& state = start(routine, step, sizes, stats, count);
    const Launch::Series series(state.launch);
    for (int64_t done = 0; done < count; ++done) {
      prepare();
      run_once(state, step, sizes, slots);
    }
  }

  [[nodiscard]] int host_workers() const override { return plans_.sources.options.workers; }

  void share_out(int count, FunctionRef<void(int, int)> body) override {
    loose_tasks_.run(count, body);
  }

 private:
  struct SegmentState {
    PlanChooser chooser;
    Launch launch;
    PlanTracer tracer;
  };

  /// Finds a plan and memory for `runs` runs of a segment.
  SegmentState& start(const Routine& routine, const Step& step, const Sizes& sizes,
                      RequestStats& stats, int64_t runs) {
    const auto& action = std::get<SegmentStep>(step.action);
    SegmentState& state = segments_[action.number];
    if (state.chooser.prepare(action, plans_, sizes, state.launch, runs)) state.tracer = {};

    const int64_t bytes = state.launch.memory_bytes();
    if (bytes > memory_.size()) memory_.reset(DType::U8, {&bytes, 1});
    bases_.resize(std::max(bases_.size(), Place::kFirstSlot + routine.slots.size()));
    stats.arena_bytes = std::max(stats.arena_bytes, bytes);
    // Below -O3 a plan joins its workers after every kernel.
    const int launches = state.launch.plan()->launches;
    stats.launches += launches > 1 ? launches * runs : launches;
    return state;
  }

  void run_once(SegmentState& state, const Step& step, const Sizes& sizes,
                std::span<Tensor> slots) {
    const Segment& segment = std::get<SegmentStep>(step.action).segment;
    const Plan& plan = *state.launch.plan();
    for (const auto* used : {&step.inputs, &step.outputs}) {
      for (const int slot : *used)
        bases_[Place::kFirstSlot + slot] = reinterpret_cast<uintptr_t>(slots[slot].data());
    }
    Trace* const trace = Trace::current();
    Trace::Call* const timings =
        trace != nullptr ? state.tracer.add_calls(*trace, plan, segment, kernels_, sizes) : nullptr;
    if (const auto failure = state.launch.run(bases_, memory_.data(), timings))
      throw_first_error(*failure, plan, segment, kernels_, sizes, bases_);
  }

  std::span<const KernelInfo> kernels_;
  PlanCache& plans_;
  Tensor memory_;  ///< The arena and scratch of whichever segment is running.
  std::vector<uintptr_t> bases_;
  std::vector<SegmentState> segments_;
  TaskCounter loose_tasks_;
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
