#include "runtime/program.h"

namespace tw {

void for_each_step(const Routine& routine, FunctionRef<void(const Step&)> body) {
  for (const Step& step : routine.steps) {
    body(step);
    if (const auto* loop = std::get_if<LoopStep>(&step.action)) for_each_step(*loop->body, body);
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
