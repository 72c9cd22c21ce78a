#include "runtime/readers.h"

namespace tw {

bool Readers::prefer_device(DType dtype, int64_t bytes) const {
  // A guess. So few bytes add nothing to the transfers that a segment makes anyway.
  constexpr int64_t kTravellingBytes = 1024;
  return device && dtype != DType::String && (!host || bytes > kTravellingBytes);
}

std::vector<Readers> readers_of(const Routine& routine) {
  std::vector<Readers> readers(routine.slots.size());
  for (const Step& step : routine.steps) {
    const auto add = [&](size_t input, Readers more) {
      readers[step.inputs[input]] = readers[step.inputs[input]] | more;
    };
    // A loop's or a branch's first input is its flag, and the others are those of its bodies.
    const auto add_body = [&](const Routine& body) {
      const std::vector<Readers> inner = readers_of(body);
      add(0, {.host = true});
      for (size_t i = 1; i < step.inputs.size(); ++i) add(i, inner[body.inputs[i - 1]]);
    };
    if (const auto* loop = std::get_if<LoopStep>(&step.action)) {
      add_body(*loop->body);
    } else if (const auto* branch = std::get_if<BranchStep>(&step.action)) {
      add_body(*branch->if_true);
      add_body(*branch->if_false);
    } else {
      const bool is_segment = std::holds_alternative<SegmentStep>(step.action);
      for (size_t i = 0; i < step.inputs.size(); ++i) add(i, {!is_segment, is_segment});
    }
  }
  return readers;
}

}  // namespace tw
