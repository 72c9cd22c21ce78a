#include <map>

#include "backends/gpu/gpu_runtime.h"
#include "runtime/tiers/tier_device.h"
#include "runtime/trace_steps.h"

namespace tw {
namespace {

class GpuTiers final : public TierDevice {
 public:
  GpuTiers(const Program& program, GpuRuntime& runtime) : program(program), runtime(runtime) {}

  [[nodiscard]] bool works_in_place() const override { return false; }
  /// That overlapped copies slow kernels by 2% is a guess.
  [[nodiscard]] double contention() const override { return overlaps() ? 0.02 : 1; }
  /// OpenCL does not let two queues write to one buffer.
  [[nodiscard]] bool overlaps() const {
    return runtime.code().target.dialect != GpuDialect::OpenCl;
  }

  [[nodiscard]] std::unique_ptr<TierPart> prepare(const SegmentPart& part,
                                                  const Sizes& sizes) override;

  void allocate_pool(int64_t bytes) override {
    Device& device = runtime.device();
    if (computing == nullptr) computing = device.make_queue();
    if (copying_ == nullptr) copying_ = device.make_queue();
    pool.reset();
    pool = runtime.memory().allocate_buffer(bytes);
  }

  void reserve_spill_space(int64_t bytes) override {
    if (bytes <= spill_bytes_) return;
    spill_ = runtime.device().allocate_pinned(bytes);
    spill_bytes_ = bytes;
  }

  void transfer(std::span<const TierTransfer> transfers) override {
    for (const bool loads : {false, true}) {
      const int64_t start_ns = Trace::now_ns();
      int64_t total = 0;
      for (const TierTransfer& one : transfers) {
        if (one.is_load != loads || one.bytes == 0) continue;
        const std::span slow(one.host != nullptr ? one.host : spill_.get() + one.spill_offset,
                             one.bytes);
        loads ? copying_->upload(*pool, one.fast_offset, slow)
              : copying_->download(slow, *pool, one.fast_offset);
        total += one.bytes;
      }
      if (total == 0) continue;
      copying_->finish();
      (loads ? loading : storing).add(total, Trace::now_ns() - start_ns);
    }
  }

  const Program& program;
  GpuRuntime& runtime;
  std::unique_ptr<DeviceBuffer> pool;
  std::unique_ptr<DeviceQueue> computing;

 private:
  std::shared_ptr<std::byte> spill_;
  int64_t spill_bytes_ = 0;
  std::unique_ptr<DeviceQueue> copying_;
};

class GpuPart final : public TierPart {
 public:
  GpuPart(GpuTiers& device, const SegmentPart& part, const Sizes& sizes)
      : device_(device), range_(part.segment, device.program.kernels), sizes_(sizes) {
    // Guesses, which only rank plans until the first request has been timed.
    constexpr double kFlopsPerUnitNs = 50;
    constexpr double kLaunchNs = 5000;
    const GpuPlan plan = plan_at({.offsets = std::vector<int64_t>(part.ports.size())});
    workspace_bytes = tier_bytes(plan.memory_bytes);
    estimated_ns = kLaunchNs * static_cast<double>(plan.launches.size() + 1);
    for (const Trace::Call& call : whole_calls(part.segment, device.program.kernels, sizes))
      estimated_ns += call.flops / (kFlopsPerUnitNs * device.runtime.code().target.compute_units);
    zeros_.resize(plan.upload_end - plan.zeros_at);
  }

  double run(const PartPlaces& places, std::span<const TierTransfer> meanwhile,
             RequestStats& stats) override {
    const GpuRuntime::LoadedPlan& plan = loaded_at(places);
    DeviceQueue& queue = *device_.computing;
    const DeviceBuffer* const pool = device_.pool.get();
    const int64_t start_ns = Trace::now_ns();
    try {
      queue.upload(*pool, plan.zeros_at, zeros_);
      for (KernelLaunch launch : plan.kernel_launches) {
        launch.buffers = {pool, pool, plan.device_table.get()};
        queue.launch(launch);
      }
      if (device_.overlaps()) device_.transfer(meanwhile);
    } catch (const UserError&) {
      queue.finish();
      throw;
    }
    queue.download(fault_, *pool, plan.fault_at);
    queue.finish();
    const int64_t ns = Trace::now_ns() - start_ns;
    stats.launches += std::ssize(plan.launches);
    throw_if_faulted(device_.runtime.code().checks, fault_.data());
    if (!device_.overlaps()) device_.transfer(meanwhile);
    return static_cast<double>(ns);
  }

 private:
  [[nodiscard]] GpuPlan plan_at(const PartPlaces& places) const {
    const GpuRuntime& runtime = device_.runtime;
    return bind_gpu_plan(range_, {}, sizes_,
                         {runtime.code(), runtime.constants(), runtime.options().fusion, &places});
  }

  const GpuRuntime::LoadedPlan& loaded_at(const PartPlaces& places) {
    auto& plan = plans_[{places.workspace, places.offsets}];
    if (plan == nullptr) plan = device_.runtime.load_plan(plan_at(places));
    return *plan;
  }

  GpuTiers& device_;
  GpuRangePlan range_;
  Sizes sizes_;
  std::vector<std::byte> zeros_;
  std::array<std::byte, kFaultBytes> fault_{};
  std::map<std::pair<int64_t, std::vector<int64_t>>, std::shared_ptr<const GpuRuntime::LoadedPlan>>
      plans_;
};

std::unique_ptr<TierPart> GpuTiers::prepare(const SegmentPart& part, const Sizes& sizes) {
  return std::make_unique<GpuPart>(*this, part, sizes);
}

}  // namespace

std::unique_ptr<TierDevice> GpuRuntime::make_tiers(const Program& program) {
  return std::make_unique<GpuTiers>(program, *this);
}

}  // namespace tw
