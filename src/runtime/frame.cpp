#include "runtime/frame.h"

#include <algorithm>

#include "base/error.h"
#include "base/interrupt.h"
#include "runtime/counted_loop.h"
#include "runtime/device_tensor.h"
#include "runtime/library_runner.h"
#include "runtime/stack.h"

namespace tw {

struct Frame::StepState {
  // For a loop or a branch.
  std::vector<std::unique_ptr<Frame>> bodies;
  std::vector<Stack> stacks;
  std::vector<Dims> slice_dims;
  std::vector<Tensor> spares;  ///< For a counted loop: each carried value's second buffer.
  LibraryRunner library;
};

namespace {

bool is_true(const Tensor& flag, const Step& step) {
  if (flag.size() != 1) {
    throw UserError(
        cat(step.name, ": the condition has shape ", flag.dims(), " and not one element"),
        "check the shapes of the inputs");
  }
  return (is_on_device(flag) ? host_view(flag).int_at(0) : flag.int_at(0)) != 0;
}

bool takes_device_tensors(const Step& step) {
  return std::holds_alternative<SegmentStep>(step.action) ||
         std::holds_alternative<LoopStep>(step.action) ||
         std::holds_alternative<BranchStep>(step.action);
}

}  // namespace

Frame::Frame(const Routine& routine, RequestState& request)
    : routine_(routine),
      request_(request),
      slots_(routine.slots.size()),
      states_(routine.steps.size()) {
  if (request.device != nullptr) own_readers_ = readers_of(routine);
  later_readers_.resize(own_readers_.size());
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    if (const auto& constant = routine.slots[slot].constant) slots_[slot] = *constant;
  }
  for (size_t i = 0; i < states_.size(); ++i) {
    const auto add_body = [&](const Routine& body) {
      states_[i].bodies.push_back(std::make_unique<Frame>(body, request));
    };
    if (const auto* loop = std::get_if<LoopStep>(&routine.steps[i].action)) add_body(*loop->body);
    if (const auto* loop = std::get_if<CountedLoopStep>(&routine.steps[i].action))
      add_body(*loop->body);
    if (const auto* branch = std::get_if<BranchStep>(&routine.steps[i].action)) {
      add_body(*branch->if_true);
      add_body(*branch->if_false);
    }
  }
}

Frame::~Frame() = default;

void Frame::feed(size_t input, const Tensor& tensor) {
  slots_[routine_.inputs[input]].rebind(tensor.dtype(), tensor.dims(), tensor.data());
}

void Frame::run() {
  learn_sizes(routine_.inputs);
  for (size_t i = 0; i < states_.size(); ++i) {
    const Step& step = routine_.steps[i];
    const auto perform_step = [&] {
      std::visit([&](const auto& action) { perform(action, step, states_[i]); }, step.action);
    };
    if (request_.device == nullptr || takes_device_tensors(step)) {
      perform_step();
    } else {
      with_inputs_on_host(step, perform_step);
    }
  }
}

/// Sets the symbols that these tensors define, and checks their other sizes.
void Frame::learn_sizes(std::span<const int> slots) {
  for (const int index : slots) {
    const Slot& slot = routine_.slots[index];
    const Tensor& tensor = slots_[index];
    TW_ASSERT(tensor.dtype() == slot.dtype && tensor.rank() == std::ssize(slot.shape), slot.name);
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      if (slot.defines[axis]) request_.sizes.set(slot.shape[axis], tensor.dims()[axis]);
    }
  }
  for (const int index : slots) {
    const Slot& slot = routine_.slots[index];
    const Dims& dims = slots_[index].dims();
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (dims[axis] == request_.sizes(slot.shape[axis])) continue;
      throw SizeError(
          cat(slot.name, " has shape ", dims, " where ", request_.sizes(slot.shape), " is needed"),
          "check the shapes of the inputs");
    }
  }
}

void Frame::perform(const SegmentStep& /*action*/, const Step& step, StepState& /*state*/) {
  const Sizes& sizes = request_.sizes;
  for (const int index : step.outputs) {
    const Slot& slot = routine_.slots[index];
    dims_.clear();
    for (const Expr size : slot.shape) dims_.push_back(sizes(size));
    if (request_.device == nullptr || !allocate_on_device(index, slot.dtype, dims_))
      slots_[index].reset(slot.dtype, dims_);
  }
  request_.runner->run(routine_, step, sizes, slots_, request_.stats);
}

void Frame::perform(const RequireStep& action, const Step& step, StepState& /*state*/) {
  require(action, step);
}

void Frame::require(const RequireStep& action, const Step& step) const {
  if (request_.sizes(action.condition) != 0) return;
  throw SizeError(cat(step.name, ": ", action.cause), "check the shapes of the inputs");
}

void Frame::perform(const ReadSizeStep& action, const Step& step, StepState& /*state*/) {
  const int64_t size = slots_[step.inputs[0]].int_at(0);
  if (size < 0)
    throw SizeError(cat(step.name, ": a size is ", size),
                    "check the inputs that it is computed from");
  request_.sizes.set(action.symbol, size);
}

void Frame::perform(const LibraryStep& action, const Step& step, StepState& state) {
  state.library.run(action, slots_, *request_.runner, request_.stats);
  learn_sizes(step.outputs);
}

void Frame::perform(const LoopStep& action, const Step& step, StepState& state) {
  Frame& body = *state.bodies[0];
  const auto carried = static_cast<size_t>(action.carried);
  state.stacks.resize(step.outputs.size() - carried);
  state.slice_dims.resize(state.stacks.size());
  for (auto& stack : state.stacks) stack.clear();
  for (size_t i = 1; i < step.inputs.size(); ++i) body.feed(i - 1, slots_[step.inputs[i]]);

  int64_t iterations = 0;
  bool again = is_true(slots_[step.inputs[0]], step);
  std::vector<Tensor> uploads;
  if (again && request_.device != nullptr) uploads = move_loop_to_device(action, step, body);
  for (; again; ++iterations) {
    check_interrupt();
    body.run();
    again = is_true(body.result(0), step);
    // Carried values are double-buffered, between the step's outputs and the body's.
    for (size_t i = 0; i < carried; ++i) {
      std::swap(slots_[step.outputs[i]], body.result(1 + i));
      body.feed(i, slots_[step.outputs[i]]);
    }
    for (size_t i = 0; i < state.stacks.size(); ++i) {
      const Tensor& slice = body.result(1 + carried + i);
      if (iterations == 0) state.slice_dims[i] = slice.dims();
      if (slice.dims() != state.slice_dims[i]) {
        throw UserError(cat(step.name, ": a stacked result changes shape from ",
                            state.slice_dims[i], " to ", slice.dims()),
                        "check the shapes of the inputs");
      }
      state.stacks[i].push(slice);
    }
  }
  for (size_t i = 0; iterations == 0 && i < carried; ++i) {
    const Tensor& first = slots_[step.inputs[1 + i]];
    Tensor& last = slots_[step.outputs[i]];
    if (is_on_device(first)) {
      last = clone_beside(first);
      continue;
    }
    last.reset(first.dtype(), first.dims());
    std::copy_n(first.data(), first.bytes(), last.data());
  }
  finish_stacks(action, step, state, iterations);
  learn_sizes(step.outputs);
}

void Frame::finish_stacks(const LoopStep& loop, const Step& step, StepState& state,
                          int64_t iterations) {
  for (size_t i = 0; i < state.stacks.size(); ++i) {
    const int index = step.outputs[loop.carried + i];
    const Slot& slot = routine_.slots[index];
    dims_.assign(1, iterations);
    for (size_t axis = 1; axis < slot.shape.size(); ++axis) {
      if (iterations == 0 && slot.defines[axis]) request_.sizes.set(slot.shape[axis], 0);
      dims_.push_back(iterations > 0 ? state.slice_dims[i][axis - 1]
                                     : request_.sizes(slot.shape[axis]));
    }
    state.stacks[i].take(slot.dtype, dims_, slots_[index]);
  }
}

void Frame::perform(const CountedLoopStep& action, const Step& step, StepState& state) {
  state.spares.resize(action.strides.size());
  CountedLoop(*this, *state.bodies[0], action, step, state.spares, state.slice_dims).run();
  learn_sizes(step.outputs);
}

void Frame::perform(const BranchStep& /*action*/, const Step& step, StepState& state) {
  Frame& body = *state.bodies[is_true(slots_[step.inputs[0]], step) ? 0 : 1];
  for (size_t i = 1; i < step.inputs.size(); ++i) body.feed(i - 1, slots_[step.inputs[i]]);
  for (size_t i = 0; request_.device != nullptr && i < step.outputs.size(); ++i)
    body.expect_readers(i, readers(step.outputs[i]));
  body.run();
  for (size_t i = 0; i < step.outputs.size(); ++i)
    std::swap(slots_[step.outputs[i]], body.result(i));
  learn_sizes(step.outputs);
}

}  // namespace tw
