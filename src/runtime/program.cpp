#include "runtime/program.h"

#include <algorithm>

#include "expr/traverse.h"

namespace tw {

int compiled_kernel_count(const Program& program) {
  const auto is_compiled = [](const KernelInfo& kernel) { return kernel.library == nullptr; };
  return static_cast<int>(std::ranges::partition_point(program.kernels, is_compiled) -
                          program.kernels.begin());
}

Sizes sizes_of_inputs(const Routine& routine, std::span<const Tensor> inputs) {
  Sizes sizes;
  for (size_t i = 0; i < routine.inputs.size(); ++i) {
    const Slot& slot = routine.slots[routine.inputs[i]];
    for (size_t axis = 0; axis < slot.shape.size(); ++axis) {
      if (slot.defines[axis])
        sizes.set(slot.shape[axis], inputs.empty() ? 1 : inputs[i].dims()[axis]);
    }
  }
  return sizes;
}

bool meets_requirements(const Routine& routine, const Sizes& sizes) {
  return std::ranges::all_of(routine.steps, [&](const Step& step) {
    const auto* require = std::get_if<RequireStep>(&step.action);
    return require == nullptr ||
           !std::ranges::all_of(symbols_in(require->condition),
                                [&](Expr size) { return sizes.has(size); }) ||
           sizes(require->condition) != 0;
  });
}

void for_each_step(const Routine& routine, FunctionRef<void(const Step&)> body) {
  for (const Step& step : routine.steps) {
    body(step);
    if (const auto* loop = std::get_if<LoopStep>(&step.action)) for_each_step(*loop->body, body);
    if (const auto* loop = std::get_if<CountedLoopStep>(&step.action))
      for_each_step(*loop->body, body);
    if (const auto* branch = std::get_if<BranchStep>(&step.action)) {
      for_each_step(*branch->if_true, body);
      for_each_step(*branch->if_false, body);
    }
  }
}

void for_each_segment(const Routine& routine, FunctionRef<void(const Segment&)> body) {
  for_each_step(routine, [&](const Step& step) {
    if (const auto* action = std::get_if<SegmentStep>(&step.action)) body(action->segment);
  });
}

}  // namespace tw
