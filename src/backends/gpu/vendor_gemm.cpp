#include "backends/gpu/vendor_gemm.h"

#include <algorithm>
#include <numeric>

#include "backends/gpu/gpu_runtime.h"

namespace tw {

Segment use_by_itself(const Segment& segment, int use) {
  Segment alone{.uses = {segment.uses[use]}};
  std::map<int, int> numbers;
  for (KernelUse::Operand& operand : alone.uses[0].operands) {
    if (operand.tensor < 0) continue;
    const auto [entry, added] = numbers.try_emplace(operand.tensor, alone.tensors.size());
    if (added) {
      SegmentTensor& tensor = alone.tensors.emplace_back(segment.tensors[operand.tensor]);
      if (tensor.home != SegmentTensor::Home::Constant)
        tensor = {SegmentTensor::Home::Slot, tensor.bytes, entry->second};
    }
    operand.tensor = entry->second;
  }
  return alone;
}

VendorGemm::VendorGemm(GpuRuntime& runtime, Parts parts, const Segment& segment, GpuCall call,
                       const Sizes& sizes, GpuPlan& plan, int64_t scratch)
    : device_(runtime.device()), parts_(std::move(parts)), arguments_(call.arguments) {
  const auto aligned = [](int64_t offset) {
    return (offset + kGemmWorkspaceAlignment - 1) / kGemmWorkspaceAlignment *
           kGemmWorkspaceAlignment;
  };
  const PlainGemm& plain = parts_.plain;
  workspace_ = aligned(scratch);
  sums_ = aligned(workspace_ + parts_.prepared->workspace_bytes());
  const int64_t sums = plain.epilogue ? sizes(plain.m) * sizes(plain.n) : 0;
  plan.memory_bytes = std::max(plan.memory_bytes, sums_ + sums * byte_size(DType::F32));
  if (plain.epilogue) add_epilogue(runtime, segment, call, sizes, plan);
}

void VendorGemm::add_epilogue(GpuRuntime& runtime, const Segment& segment, GpuCall call,
                              const Sizes& sizes, GpuPlan& plan) {
  const PlainGemm& plain = parts_.plain;
  const auto& [info, code] = plain.epilogue.value();
  Segment alone = use_by_itself(segment, call.use);
  KernelUse& use = alone.uses[0];
  const auto parameters = std::ssize(use.operands);
  const int sums = static_cast<int>(alone.tensors.size());
  use.kernel = 0;
  use.operands.push_back({sums});
  alone.tensors.push_back(
      {SegmentTensor::Home::Slot, plain.m * plain.n * byte_size(DType::F32), sums});
  std::vector<int> slots(alone.tensors.size());
  std::iota(slots.begin(), slots.end(), 0);
  const GpuPlan own = bind_gpu_plan(GpuRangePlan(alone, {&info, 1}), {}, sizes,
                                    {.code = code,
                                     .constants = runtime.constants(),
                                     .fusion = BlockFusion::None,
                                     .device_slots = slots});
  // So it waits for no counter, and uses nothing in `memory` but its operands.
  TW_ASSERT(own.calls.size() == 1 && !own.launches[0].is_megakernel);
  epilogue_ = runtime.kernel_launches(own, code);

  epilogue_table_ = std::ssize(plan.table);
  plan.table.insert(plan.table.end(), own.table.begin(), own.table.end());
  call.arguments = epilogue_table_ + own.calls[0].arguments;
  std::copy_n(&plan.table[arguments_], parameters, &plan.table[call.arguments]);
  plan.table[call.arguments + parameters] = sums_;
  plan.calls.push_back(call);
}

void VendorGemm::launch(DeviceQueue& queue, const std::array<const DeviceBuffer*, 3>& buffers,
                        std::span<const int64_t> table) const {
  const PlainGemm& plain = parts_.plain;
  const uint64_t memory = buffers[1]->address();
  const auto address = [&](PlainGemm::Operand operand) -> uint64_t {
    if (operand.parameter < 0) return 0;
    return (operand.is_constant ? buffers[0]->address() : memory) +
           table[arguments_ + operand.parameter];
  };
  parts_.prepared->launch(
      queue, {.a = address(plain.a),
              .b = parts_.unpacked_b != nullptr ? parts_.unpacked_b->address() : address(plain.b),
              .bias = address(plain.bias),
              .c = plain.epilogue ? memory + sums_ : address(plain.c),
              .workspace = memory + workspace_});
  for (KernelLaunch launch : epilogue_) {
    const std::unique_ptr<DeviceBuffer> own_table =
        device_.buffer_at(buffers[2]->address() + epilogue_table_ * sizeof table[0]);
    launch.buffers = {buffers[0], buffers[1], own_table.get()};
    queue.launch(launch);
  }
}

}  // namespace tw
