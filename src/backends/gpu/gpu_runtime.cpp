#include "backends/gpu/gpu_runtime.h"

#include <algorithm>
#include <utility>

#include "backends/gpu/drivers/fork.h"
#include "backends/gpu/gpu_stream.h"
#include "base/error.h"

namespace tw {

GpuRuntime::GpuRuntime(GpuCode code, std::vector<KernelInfo> kernels, DeviceConstants constants,
                       GpuRunOptions options)
    : code_(std::move(code)),
      kernels_(std::move(kernels)),
      constants_(std::move(constants)),
      options_(std::move(options)),
      kernel_store_(code_.target.name) {}

GpuRuntime::~GpuRuntime() = default;

void GpuRuntime::configure(GpuSettings settings) {
  settings_ = std::move(settings);
  if (settings_.uses_cache) kernel_store_.use_cache();
}

Device& GpuRuntime::device() {
  const std::scoped_lock lock(mutex_);
  if (device_ != nullptr) return *device_;
  const std::shared_ptr<Device> opened = open_device(options_.device);
  require_target(opened->info(), code_.target.name);
  memory_ = GpuMemory::of(opened);
  return *(device_ = opened);
}

GpuMemory& GpuRuntime::memory() {
  static_cast<void>(device());
  return *memory_;
}

void GpuRuntime::load() {
  // This must come before a request touches pinned memory, which a forked child lacks.
  refuse_inherited_driver(code_.target.api());
  const std::scoped_lock lock(mutex_);
  if (weights_ != nullptr) return;
  // The other entry points wait for their first use: small batches never need the large GEMMs.
  if (const GpuEntry& first = code_.entries[0]; !first.source.empty())
    static_cast<void>(kernel_store_.load(device(), first));
  std::unique_ptr<DeviceBuffer> weights = memory().allocate_buffer(constants_.bytes());
  const std::unique_ptr<DeviceQueue> queue = device_->make_queue();
  for (const Tensor& tensor : constants_.tensors()) {
    queue->upload(*weights, constants_.offset_of(tensor),
                  {tensor.data(), tensor.data() + tensor.bytes()});
  }
  queue->finish();
  weights_ = std::move(weights);
}

std::vector<KernelLaunch> GpuRuntime::kernel_launches(const GpuPlan& plan, const GpuCode& code) {
  std::vector<KernelLaunch> launches;
  for (const GpuLaunch& launch : plan.launches) {
    const GpuEntry& entry = code.entries[launch.entry];
    const KernelStore::Loaded& loaded = kernel_store_.load(device(), entry);
    const int64_t most = launch.is_megakernel ? loaded.resident_blocks : launch.chunks;
    launches.push_back({.kernel = loaded.kernel.get(),
                        .blocks = std::min(launch.chunks, most),
                        .threads = entry.threads,
                        .scalar = launch.header});
  }
  return launches;
}

std::shared_ptr<const GpuRuntime::LoadedPlan> GpuRuntime::load_plan(GpuPlan made) {
  const auto plan = std::make_shared<LoadedPlan>(LoadedPlan{std::move(made)});
  plan->kernel_launches = kernel_launches(*plan, code_);
  const std::span<const std::byte> table = std::as_bytes(std::span(plan->table));
  plan->device_table = memory().allocate_buffer(std::ssize(table));
  const std::unique_ptr<DeviceQueue> queue = device_->make_queue();
  queue->upload(*plan->device_table, 0, table);
  queue->finish();
  return plan;
}

const GpuRangePlan& GpuRuntime::range_plan(const SegmentStep& step) {
  const std::scoped_lock lock(mutex_);
  return range_plans_.try_emplace(step.number, step.segment, kernels_).first->second;
}

std::unique_ptr<GpuStream> GpuRuntime::take_stream() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return std::make_unique<GpuStream>(*this);
  std::unique_ptr<GpuStream> stream = std::move(idle_.back());
  idle_.pop_back();
  return stream;
}

/// A stream whose request throws is dropped instead, so no half-finished state is ever reused.
void GpuRuntime::give_back(std::unique_ptr<GpuStream> stream) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(stream));
}

/// Uploads one slice while another is computed and a third is downloaded. Returns false on a
/// failure: its message would count positions within a slice, so the caller runs the request whole.
bool GpuRuntime::run_in_slices(const GpuRequest& request, int64_t slices) {
  std::array<std::unique_ptr<GpuStream>, 3> streams;
  const int64_t rows = request.sizes(options_.batch);
  const int64_t step = (rows + slices - 1) / slices;
  Sizes sizes = request.sizes;
  try {
    for (int64_t first = 0; first < rows; first += step) {
      std::unique_ptr<GpuStream>& stream = streams[first / step % streams.size()];
      if (stream == nullptr) stream = take_stream();
      stream->finish(request);
      sizes.set(options_.batch, std::min(step, rows - first));
      stream->start(request, sizes, first);
    }
    for (std::unique_ptr<GpuStream>& stream : streams) {
      if (stream == nullptr) continue;
      stream->finish(request);
      give_back(std::move(stream));
    }
  } catch (const UserError&) {
    return false;
  }
  return true;
}

void GpuRuntime::run(const Routine& routine, const Step& step, const Sizes& sizes,
                     std::span<Tensor> slots, RequestStats& stats) {
  // Guesses. A slice must be long enough to hide the launches, and to fill the device.
  constexpr int64_t kLeastSliceBytes = 4 << 20;
  constexpr int64_t kLeastSliceRows = 16;
  constexpr int64_t kMostSlices = 8;
  load();
  GpuRequest request{routine, step, sizes, slots, stats};
  int64_t bytes = 0;
  for (const auto* used : {&step.inputs, &step.outputs}) {
    for (const int slot : *used) {
      bytes += slots[slot].bytes();
      if (is_on_device(slots[slot])) request.device_slots.push_back(slot);
    }
  }
  std::ranges::sort(request.device_slots);
  Trace* const trace = Trace::current();
  if (options_.batch.defined() && trace == nullptr && request.device_slots.empty()) {
    const int64_t slices =
        std::min({bytes / kLeastSliceBytes, sizes(options_.batch) / kLeastSliceRows, kMostSlices});
    if (slices > 1 && run_in_slices(request, slices)) return;
  }
  std::unique_ptr<GpuStream> stream = take_stream();
  if (trace != nullptr) {
    stream->run_traced(request, *trace);
  } else {
    stream->start(request, sizes, 0);
    stream->finish(request);
  }
  give_back(std::move(stream));
}

}  // namespace tw
