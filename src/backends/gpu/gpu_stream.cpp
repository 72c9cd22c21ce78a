#include "backends/gpu/gpu_stream.h"

#include <algorithm>
#include <utility>

#include "runtime/trace_steps.h"

namespace tw {
namespace {

/// A little more than is needed (a guess), so that sizes which keep growing seldom allocate.
int64_t with_room_to_grow(int64_t bytes) { return bytes + bytes / 16; }

}  // namespace

GpuStream::GpuStream(GpuRuntime& runtime)
    : runtime_(runtime), device_(runtime.device()), queue_(device_.make_queue()) {}

void GpuStream::start(const GpuRequest& request, const Sizes& sizes, int64_t first_row) {
  Binding& binding = bind(request, sizes, runtime_.options().fusion);
  prepare(request, binding, first_row);
  const auto add_commands = [&] {
    upload(request);
    for (int number = 0; number < std::ssize(binding.plan.launches); ++number) launch(number);
    download(request);
  };
  // Recording takes longer than launching, so only sizes that come again are recorded. A graph
  // would keep the addresses that a library was given, while kernels find theirs in the table.
  if (++binding.runs == 2 && binding.plan.launches.size() > 1 && binding.vendor_gemms.empty())
    binding.replay = queue_->record(add_commands);
  binding.replay != nullptr ? binding.replay() : add_commands();
}

void GpuStream::finish(const GpuRequest& request) {
  if (in_flight_ == nullptr) return;
  queue_->finish();
  const bool has_fault_record = downloads();
  const GpuPlan& plan = std::exchange(in_flight_, nullptr)->plan;
  if (has_fault_record) throw_if_faulted(runtime_.code().checks, pinned_.get() + plan.fault_at);
  for (const auto& [slot, offset, bytes] : plan.outputs)
    std::copy_n(pinned_.get() + offset, bytes, rows_of(request, slot));
}

void GpuStream::run_traced(const GpuRequest& request, Trace& trace) {
  Binding& binding = bind(request, request.sizes, BlockFusion::None);
  const GpuPlan& plan = binding.plan;
  const int64_t packing_ns = Trace::now_ns();
  trace.device = {.name = device_.info().name, .tracks = {{"device"}}};
  const Segment& segment = request.action().segment;
  const auto [groups, added] = trace.first_groups.try_emplace(&segment, trace.groups.size());
  if (added) {
    for (const KernelUse& use : segment.uses) trace.groups.push_back({use.kernel, use.nodes});
    trace.groups.insert(trace.groups.end(), {{-1, {}, "upload"}, {-1, {}, "download"}});
  }
  const int transfers = groups->second + static_cast<int>(segment.uses.size());
  trace.runs.push_back({trace.calls.size(), 1, std::make_shared<std::vector<Trace::Block>>()});

  prepare(request, binding, 0);
  upload(request);
  queue_->finish();
  trace.calls.push_back(
      {transfers, 0, packing_ns, Trace::now_ns(), 0, static_cast<double>(plan.upload_end)});
  std::vector<Trace::Call> work = whole_calls(segment, runtime_.kernels(), request.sizes);
  for (int number = 0; number < std::ssize(plan.launches); ++number) {
    const int use = plan.launches[number].first_use;
    // A use's work is counted once, though split-K takes two launches.
    Trace::Call call = std::exchange(work[use], {});
    call.group = groups->second + use;
    call.start_ns = Trace::now_ns();
    call.end_ns = call.start_ns + queue_->time([&] { launch(number); });
    trace.runs.back().outside_bytes += call.outside_bytes;
    trace.calls.push_back(call);
  }
  const auto bytes = static_cast<double>(plan.download_end - plan.fault_at);
  const int64_t download_ns = Trace::now_ns();
  download(request);
  finish(request);
  trace.calls.push_back({transfers + 1, 0, download_ns, Trace::now_ns(), 0, bytes});
}

GpuStream::Binding& GpuStream::bind(const GpuRequest& request, const Sizes& sizes,
                                    BlockFusion fusion) {
  const SegmentStep& action = request.action();
  Dims key = sizes(action.symbols);
  key.push_back(static_cast<int64_t>(fusion));
  key.insert(key.end(), request.device_slots.begin(), request.device_slots.end());
  Binding& binding = bindings_[action.number];
  if (binding.key == key) return binding;

  GpuRuntime::LoadedPlan& plan = binding.plan;
  static_cast<GpuPlan&>(plan) =
      bind_gpu_plan(runtime_.range_plan(action), request.step.outputs, sizes,
                    {.code = runtime_.code(),
                     .constants = runtime_.constants(),
                     .fusion = fusion,
                     .device_slots = request.device_slots});
  plan.kernel_launches = runtime_.kernel_launches(plan, runtime_.code());
  binding.vendor_gemms = runtime_.gemm_chooser().replace_launches(action.segment, sizes, plan);
  find_relocations(request, binding);
  const auto table_bytes = std::ssize(std::as_bytes(std::span(plan.table)));
  if (plan.device_table == nullptr || table_bytes > binding.table_capacity) {
    binding.table_capacity = 2 * table_bytes;
    plan.device_table = runtime_.memory().allocate_buffer(binding.table_capacity);
  }
  binding.key = std::move(key);
  binding.table_is_uploaded = false;
  binding.runs = 0;
  binding.replay = nullptr;
  return binding;
}

void GpuStream::find_relocations(const GpuRequest& request, Binding& binding) const {
  constexpr int64_t kLineBytes = 128;
  GpuPlan& plan = binding.plan;
  binding.relocations.clear();
  binding.copied_in.clear();
  binding.copied_out.clear();
  if (request.device_slots.empty()) return;
  const Segment& segment = request.action().segment;
  for (const GpuCall& call : plan.calls) {
    int64_t position = call.arguments;
    for (const auto [tensor, first] : segment.uses[call.use].operands) {
      const int slot = tensor < 0 ? -1 : segment.tensors[tensor].slot;
      if (std::ranges::binary_search(request.device_slots, slot))
        binding.relocations.push_back({position, slot, first});
      ++position;
    }
  }
  if (device_.has_addresses()) return;

  std::map<int, int64_t> offsets;
  for (const int slot : request.device_slots) {
    const GpuSlot place{slot, (plan.memory_bytes + kLineBytes - 1) / kLineBytes * kLineBytes,
                        request.slots[slot].bytes()};
    const bool is_written = std::ranges::count(request.step.outputs, slot) > 0;
    (is_written ? binding.copied_out : binding.copied_in).push_back(place);
    offsets[slot] = place.offset;
    plan.memory_bytes = place.offset + place.bytes;
  }
  for (const auto [position, slot, first] : std::exchange(binding.relocations, {}))
    plan.table[position] = offsets[slot] + first;
}

void GpuStream::grow_for(const GpuPlan& plan) {
  if (plan.memory_bytes <= memory_bytes_ && plan.download_end <= pinned_bytes_) return;
  for (auto& [segment, binding] : bindings_) {
    binding.runs = 0;
    binding.replay = nullptr;
  }
  memory_.reset();
  pinned_.reset();
  memory_bytes_ = std::max(memory_bytes_, with_room_to_grow(plan.memory_bytes));
  pinned_bytes_ = std::max(pinned_bytes_, with_room_to_grow(plan.download_end));
  memory_ = runtime_.memory().allocate_buffer(memory_bytes_);
  pinned_ = device_.allocate_pinned(pinned_bytes_);
}

/// Points the table at the request's device tensors, and uploads the part that has changed.
void GpuStream::update_table(const GpuRequest& request, Binding& binding) {
  std::vector<int64_t>& table = binding.plan.table;
  const bool is_new = !std::exchange(binding.table_is_uploaded, true);
  int64_t begin = is_new ? 0 : std::ssize(table);
  int64_t end = is_new ? std::ssize(table) : 0;
  for (const auto [position, slot, first] : binding.relocations) {
    const auto offset = static_cast<int64_t>(GpuMemory::buffer_of(request.slots[slot]).address() +
                                             first - memory_->address());
    if (std::exchange(table[position], offset) == offset) continue;
    begin = std::min(begin, position);
    end = std::max(end, position + 1);
  }
  if (begin >= end) return;
  queue_->upload(*binding.plan.device_table, begin * int64_t{sizeof(int64_t)},
                 std::as_bytes(std::span(table).subspan(begin, end - begin)));
}

/// Copies all the host's inputs into pinned memory, for one transfer.
void GpuStream::prepare(const GpuRequest& request, Binding& binding, int64_t first_row) {
  const GpuPlan& plan = binding.plan;
  grow_for(plan);
  update_table(request, binding);
  in_flight_ = &binding;
  first_row_ = first_row;
  for (const auto& [slot, offset, bytes] : plan.inputs)
    std::copy_n(rows_of(request, slot), bytes, pinned_.get() + offset);
  std::fill(pinned_.get() + plan.zeros_at, pinned_.get() + plan.upload_end, std::byte{});
  request.stats.launches += std::ssize(plan.launches);
  request.stats.arena_bytes =
      std::max(request.stats.arena_bytes, plan.memory_bytes - plan.download_end);
}

/// Where the slice in flight starts in a slot. A tensor that has no batch is not cut.
std::byte* GpuStream::rows_of(const GpuRequest& request, int slot) const {
  Tensor& tensor = request.slots[slot];
  if (first_row_ == 0 || tensor.rank() == 0 ||
      request.routine.slots[slot].shape[0] != runtime_.options().batch)
    return tensor.data();
  return tensor.data() + first_row_ * (tensor.bytes() / tensor.dims()[0]);
}

bool GpuStream::downloads() const {
  return !in_flight_->plan.outputs.empty() || !runtime_.code().checks.empty();
}

void GpuStream::upload(const GpuRequest& request) {
  const GpuPlan& plan = in_flight_->plan;
  if (plan.zeros_at > 0) {
    queue_->upload(*memory_, 0, {pinned_.get(), pinned_.get() + plan.upload_end});
  } else {
    queue_->zero(*memory_, 0, plan.upload_end);
  }
  for (const auto& [slot, offset, bytes] : in_flight_->copied_in)
    queue_->copy({memory_.get(), offset}, {&GpuMemory::buffer_of(request.slots[slot])}, bytes, 1);
}

void GpuStream::launch(int number) {
  const GpuRuntime::LoadedPlan& plan = in_flight_->plan;
  KernelLaunch launch = plan.kernel_launches[number];
  launch.buffers = {&runtime_.weights(), memory_.get(), plan.device_table.get()};
  const auto replaced = in_flight_->vendor_gemms.find(number);
  if (replaced == in_flight_->vendor_gemms.end()) return queue_->launch(launch);
  replaced->second.launch(*queue_, launch.buffers, plan.table);
}

void GpuStream::download(const GpuRequest& request) {
  const GpuPlan& plan = in_flight_->plan;
  for (const auto& [slot, offset, bytes] : in_flight_->copied_out)
    queue_->copy({&GpuMemory::buffer_of(request.slots[slot])}, {memory_.get(), offset}, bytes, 1);
  if (!downloads()) return;
  queue_->download({pinned_.get() + plan.fault_at, pinned_.get() + plan.download_end}, *memory_,
                   plan.fault_at);
}

}  // namespace tw
