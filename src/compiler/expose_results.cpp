#include "compiler/build_routine.h"

#include <algorithm>
#include <set>

namespace tw {
namespace {

void expose_tensor(Routine& routine, Step& step, SegmentTensor& tensor, DType dtype) {
  if (dtype == DType::String) return;
  if (tensor.home == SegmentTensor::Home::Arena) {
    tensor.home = SegmentTensor::Home::Slot;
    tensor.slot = static_cast<int>(routine.slots.size());
    routine.slots.push_back(
        {"a kernel's result", dtype, {tensor.bytes / byte_size(dtype)}, {false}});
    step.outputs.push_back(tensor.slot);
  }
  if (std::ranges::count(routine.outputs, tensor.slot) == 0) routine.outputs.push_back(tensor.slot);
}

}  // namespace

void expose_results(Routine& routine, const KernelTable& kernels) {
  std::set<int> met;
  for (Step& step : routine.steps) {
    auto* const action = std::get_if<SegmentStep>(&step.action);
    if (action == nullptr) continue;
    for (const KernelUse& use : action->segment.uses) {
      if (use.kernel >= kernels.count() || !met.insert(use.kernel).second) continue;
      // What a shortlist holds besides the best depends on how the kernel is cut into tasks.
      if (kernels.tiled(use.kernel).kernel.shortlist) continue;
      std::vector<Buffer> parameters = kernels.tiled(use.kernel).kernel.buffers;
      std::erase_if(parameters, [](const Buffer& buffer) { return !buffer.is_parameter(); });
      for (int i = 0; i < std::ssize(use.operands); ++i) {
        const int tensor = use.operands[i].tensor;
        if (tensor >= 0 && parameters[i].scope == Scope::Output)
          expose_tensor(routine, step, action->segment.tensors[tensor], parameters[i].dtype);
      }
    }
  }
}

}  // namespace tw
