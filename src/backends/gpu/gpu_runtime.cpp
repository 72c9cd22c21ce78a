#include "backends/gpu/gpu_runtime.h"

#include <algorithm>
#include <utility>

#include "backends/gpu/drivers/fork.h"
#include "base/error.h"
#include "runtime/trace_steps.h"

namespace tw {

struct GpuRuntime::Request {
  const Routine& routine;
  const Step& step;
  const Sizes& sizes;
  std::span<Tensor> slots;
  RequestStats& stats;

  [[nodiscard]] const SegmentStep& action() const { return std::get<SegmentStep>(step.action); }

  /// Where a slot's rows from `first_row` on start. A tensor that has no batch is not cut.
  [[nodiscard]] std::byte* rows_of(int slot, Expr batch, int64_t first_row) const {
    Tensor& tensor = slots[slot];
    if (first_row == 0 || tensor.rank() == 0 || routine.slots[slot].shape[0] != batch)
      return tensor.data();
    return tensor.data() + first_row * (tensor.bytes() / tensor.dims()[0]);
  }
};

/// A queue, with the memory for one request, or one slice of a request, at a time.
class GpuRuntime::Stream {
 public:
  explicit Stream(GpuRuntime& runtime) : runtime_(runtime), queue_(runtime.device_->make_queue()) {}

  /// Starts the rows from `first_row` on, as many as `sizes` has, and returns at once.
  void start(const Request& request, const Sizes& sizes, int64_t first_row) {
    Binding& binding = bind(request, sizes, runtime_.options_.fusion);
    pack(request, binding.plan, first_row);
    const auto add_commands = [&] {
      upload();
      for (const KernelLaunch& launch : plan_->kernel_launches)
        queue_->launch(with_buffers(launch));
      download();
    };
    // Recording takes longer than launching, so only sizes that come again are recorded.
    if (++binding.runs == 2 && plan_->launches.size() > 1)
      binding.replay = queue_->record(add_commands);
    binding.replay != nullptr ? binding.replay() : add_commands();
  }

  /// Waits for what was started, if anything was, and delivers its results.
  void finish(const Request& request) {
    if (plan_ == nullptr) return;
    queue_->finish();
    const LoadedPlan* const plan = std::exchange(plan_, nullptr);
    throw_if_faulted(runtime_.code_.checks, pinned_.get() + plan->fault_at);
    for (const auto& [slot, offset, bytes] : plan->outputs) {
      std::copy_n(pinned_.get() + offset, bytes,
                  request.rows_of(slot, runtime_.options_.batch, first_row_));
    }
  }

  /// Runs one command at a time, so that each can be timed.
  void run_traced(const Request& request, Trace& trace) {
    const LoadedPlan& plan = bind(request, request.sizes, BlockFusion::None).plan;
    const int64_t packing_ns = Trace::now_ns();
    trace.device = {.name = runtime_.device_->info().name, .tracks = {{"device"}}};
    const Segment& segment = request.action().segment;
    const auto [groups, added] = trace.first_groups.try_emplace(&segment, trace.groups.size());
    if (added) {
      for (const KernelUse& use : segment.uses) trace.groups.push_back({use.kernel, use.nodes});
      trace.groups.insert(trace.groups.end(), {{-1, {}, "upload"}, {-1, {}, "download"}});
    }
    const int transfers = groups->second + static_cast<int>(segment.uses.size());
    trace.runs.push_back({trace.calls.size(), 1, std::make_shared<std::vector<Trace::Block>>()});

    pack(request, plan, 0);
    upload();
    queue_->finish();
    trace.calls.push_back(
        {transfers, 0, packing_ns, Trace::now_ns(), 0, static_cast<double>(plan_->upload_end)});
    std::vector<Trace::Call> work = whole_calls(segment, runtime_.kernels_, request.sizes);
    for (size_t i = 0; i < plan_->launches.size(); ++i) {
      const int use = plan_->launches[i].first_use;
      // A use's work is counted once, though split-K takes two launches.
      Trace::Call call = std::exchange(work[use], {});
      call.group = groups->second + use;
      call.start_ns = Trace::now_ns();
      call.end_ns = call.start_ns + queue_->time(with_buffers(plan_->kernel_launches[i]));
      trace.runs.back().outside_bytes += call.outside_bytes;
      trace.calls.push_back(call);
    }
    const auto bytes = static_cast<double>(plan_->download_end - plan_->fault_at);
    const int64_t download_ns = Trace::now_ns();
    download();
    finish(request);
    trace.calls.push_back({transfers + 1, 0, download_ns, Trace::now_ns(), 0, bytes});
  }

 private:
  /// A segment's plan for the sizes that this stream met last.
  struct Binding {
    Dims key;  ///< The values of the segment's symbols, and the fusion.
    LoadedPlan plan;
    int64_t table_capacity = 0;
    int64_t runs = 0;
    std::function<void()> replay;  ///< Its commands, once they are recorded.
  };

  /// A little more than is needed (a guess), so that sizes which keep growing seldom allocate.
  static int64_t with_room_to_grow(int64_t bytes) { return bytes + bytes / 16; }

  Binding& bind(const Request& request, const Sizes& sizes, BlockFusion fusion) {
    const SegmentStep& action = request.action();
    Dims key = sizes(action.symbols);
    key.push_back(static_cast<int64_t>(fusion));
    Binding& binding = bindings_[action.number];
    if (binding.key == key) return binding;

    LoadedPlan& plan = binding.plan;
    static_cast<GpuPlan&>(plan) =
        bind_gpu_plan(runtime_.range_plan(action), request.step.outputs, sizes,
                      {runtime_.code_, runtime_.constants_, fusion});
    plan.kernel_launches = runtime_.kernel_launches(plan);
    binding.key = std::move(key);
    binding.runs = 0;
    binding.replay = nullptr;
    const std::span<const std::byte> table = std::as_bytes(std::span(plan.table));
    if (plan.device_table == nullptr || std::ssize(table) > binding.table_capacity) {
      binding.table_capacity = 2 * std::ssize(table);
      plan.device_table = runtime_.device_->allocate(binding.table_capacity);
    }
    queue_->upload(*plan.device_table, 0, table);
    return binding;
  }

  void grow_for(const GpuPlan& plan) {
    if (plan.memory_bytes <= memory_bytes_ && plan.download_end <= pinned_bytes_) return;
    for (auto& [segment, binding] : bindings_) {
      binding.runs = 0;
      binding.replay = nullptr;
    }
    memory_.reset();
    pinned_.reset();
    memory_bytes_ = std::max(memory_bytes_, with_room_to_grow(plan.memory_bytes));
    pinned_bytes_ = std::max(pinned_bytes_, with_room_to_grow(plan.download_end));
    memory_ = runtime_.device_->allocate(memory_bytes_);
    pinned_ = runtime_.device_->allocate_pinned(pinned_bytes_);
  }

  /// Copies all the inputs into pinned memory, for one transfer.
  void pack(const Request& request, const LoadedPlan& plan, int64_t first_row) {
    grow_for(plan);
    for (const auto& [slot, offset, bytes] : plan.inputs) {
      std::copy_n(request.rows_of(slot, runtime_.options_.batch, first_row), bytes,
                  pinned_.get() + offset);
    }
    std::fill(pinned_.get() + plan.zeros_at, pinned_.get() + plan.upload_end, std::byte{});
    request.stats.launches += std::ssize(plan.launches);
    request.stats.arena_bytes =
        std::max(request.stats.arena_bytes, plan.memory_bytes - plan.download_end);
    plan_ = &plan;
    first_row_ = first_row;
  }

  void upload() { queue_->upload(*memory_, 0, {pinned_.get(), pinned_.get() + plan_->upload_end}); }

  void download() {
    queue_->download({pinned_.get() + plan_->fault_at, pinned_.get() + plan_->download_end},
                     *memory_, plan_->fault_at);
  }

  [[nodiscard]] KernelLaunch with_buffers(KernelLaunch launch) const {
    launch.buffers = {runtime_.weights_.get(), memory_.get(), plan_->device_table.get()};
    return launch;
  }

  GpuRuntime& runtime_;
  std::unique_ptr<DeviceBuffer> memory_;
  std::shared_ptr<std::byte> pinned_;
  int64_t memory_bytes_ = 0;
  int64_t pinned_bytes_ = 0;
  const LoadedPlan* plan_ = nullptr;  ///< Of the request in flight, if there is one.
  int64_t first_row_ = 0;
  std::map<int, Binding> bindings_;  ///< By segment.
  /// Last, so that it is destroyed first: that waits for the commands that use all the above.
  std::unique_ptr<DeviceQueue> queue_;
};

GpuRuntime::GpuRuntime(GpuCode code, std::vector<KernelInfo> kernels, DeviceConstants constants,
                       GpuRunOptions options)
    : code_(std::move(code)),
      kernels_(std::move(kernels)),
      constants_(std::move(constants)),
      options_(std::move(options)) {}

GpuRuntime::~GpuRuntime() = default;

Device& GpuRuntime::device() {
  const std::scoped_lock lock(mutex_);
  if (device_ != nullptr) return *device_;
  const std::shared_ptr<Device> opened = open_device(options_.device);
  require_target(opened->info(), code_.target.name);
  return *(device_ = opened);
}

void GpuRuntime::load() {
  // This must come before a request touches pinned memory, which a forked child lacks.
  refuse_inherited_driver(code_.target.api());
  const std::scoped_lock lock(mutex_);
  if (weights_ != nullptr) return;
  if (!code_.entries[0].source.empty()) entry(0);
  std::unique_ptr<DeviceBuffer> weights = device().allocate(constants_.bytes());
  const std::unique_ptr<DeviceQueue> queue = device_->make_queue();
  for (const Tensor& tensor : constants_.tensors()) {
    queue->upload(*weights, constants_.offset_of(tensor),
                  {tensor.data(), tensor.data() + tensor.bytes()});
  }
  queue->finish();
  weights_ = std::move(weights);
}

/// Compiles on first use: small batches never need the large GEMMs. Requires the lock.
const GpuRuntime::Entry& GpuRuntime::entry(int number) {
  Entry& loaded = entries_[number];
  if (loaded.kernel != nullptr) return loaded;
  const GpuEntry& wanted = code_.entries[number];
  std::unique_ptr<DeviceKernel> kernel =
      device().load(compile_for_gpu(code_.target.name, wanted.source).code, wanted.name.c_str(),
                    wanted.dynamic_shared_bytes);
  loaded.resident_blocks = kernel->resident_blocks(wanted.threads);
  loaded.kernel = std::move(kernel);
  return loaded;
}

std::vector<KernelLaunch> GpuRuntime::kernel_launches(const GpuPlan& plan) {
  const std::scoped_lock lock(mutex_);
  std::vector<KernelLaunch> launches;
  for (const GpuLaunch& launch : plan.launches) {
    const Entry& loaded = entry(launch.entry);
    const int64_t most = launch.is_megakernel ? loaded.resident_blocks : launch.chunks;
    launches.push_back({.kernel = loaded.kernel.get(),
                        .blocks = std::min(launch.chunks, most),
                        .threads = code_.entries[launch.entry].threads,
                        .scalar = launch.header});
  }
  return launches;
}

std::shared_ptr<const GpuRuntime::LoadedPlan> GpuRuntime::load_plan(GpuPlan made) {
  const auto plan = std::make_shared<LoadedPlan>(LoadedPlan{std::move(made)});
  plan->kernel_launches = kernel_launches(*plan);
  const std::span<const std::byte> table = std::as_bytes(std::span(plan->table));
  plan->device_table = device().allocate(std::ssize(table));
  const std::unique_ptr<DeviceQueue> queue = device_->make_queue();
  queue->upload(*plan->device_table, 0, table);
  queue->finish();
  return plan;
}

const GpuRangePlan& GpuRuntime::range_plan(const SegmentStep& step) {
  const std::scoped_lock lock(mutex_);
  return range_plans_.try_emplace(step.number, step.segment, kernels_).first->second;
}

std::unique_ptr<GpuRuntime::Stream> GpuRuntime::take_stream() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return std::make_unique<Stream>(*this);
  std::unique_ptr<Stream> stream = std::move(idle_.back());
  idle_.pop_back();
  return stream;
}

/// A stream whose request throws is dropped instead, so no half-finished state is ever reused.
void GpuRuntime::give_back(std::unique_ptr<Stream> stream) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(stream));
}

/// Uploads one slice while another is computed and a third is downloaded. Returns false on a
/// failure: its message would count positions within a slice, so the caller runs the request whole.
bool GpuRuntime::run_in_slices(const Request& request, int64_t slices) {
  std::array<std::unique_ptr<Stream>, 3> streams;
  const int64_t rows = request.sizes(options_.batch);
  const int64_t step = (rows + slices - 1) / slices;
  Sizes sizes = request.sizes;
  try {
    for (int64_t first = 0; first < rows; first += step) {
      std::unique_ptr<Stream>& stream = streams[first / step % streams.size()];
      if (stream == nullptr) stream = take_stream();
      stream->finish(request);
      sizes.set(options_.batch, std::min(step, rows - first));
      stream->start(request, sizes, first);
    }
    for (std::unique_ptr<Stream>& stream : streams) {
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
  const Request request{routine, step, sizes, slots, stats};
  Trace* const trace = Trace::current();
  if (options_.batch.defined() && trace == nullptr) {
    int64_t bytes = 0;
    for (const auto* moved : {&step.inputs, &step.outputs}) {
      for (const int slot : *moved) bytes += slots[slot].bytes();
    }
    const int64_t slices =
        std::min({bytes / kLeastSliceBytes, sizes(options_.batch) / kLeastSliceRows, kMostSlices});
    if (slices > 1 && run_in_slices(request, slices)) return;
  }
  std::unique_ptr<Stream> stream = take_stream();
  if (trace != nullptr) {
    stream->run_traced(request, *trace);
  } else {
    stream->start(request, sizes, 0);
    stream->finish(request);
  }
  give_back(std::move(stream));
}

}  // namespace tw
