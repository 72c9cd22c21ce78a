#include "runtime/counted_loop.h"

#include <algorithm>

#include "base/error.h"
#include "base/interrupt.h"

namespace tw {

Frame::CountedLoop::CountedLoop(Frame& outer, Frame& body, const CountedLoopStep& loop,
                                const Step& step, std::vector<Tensor>& spares,
                                std::vector<Dims>& dims)
    : outer_(outer),
      body_(body),
      loop_(loop),
      step_(step),
      spares_(spares),
      dims_(dims),
      sizes_(outer.request_.sizes),
      carried_(loop.strides.size()),
      count_(sizes_(loop.count)) {
  dims_.resize(step.outputs.size());
}

void Frame::CountedLoop::run() {
  if (count_ == 0) return skip();
  for (size_t i = 1; i < step_.inputs.size(); ++i)
    body_.feed(i - 1, outer_.slots_[step_.inputs[i]]);
  for (size_t i = 0; i < carried_; ++i) {
    if (loop_.strides[i] == 0) continue;
    keep(i, outer_.slots_[step_.inputs[1 + i]]);
    body_.feed(i, output(i));
  }

  // Iterations run one at a time for as long as they change the size of a carried value.
  RequestState& request = outer_.request_;
  while (started_ < count_) {
    const int64_t iterations = settle_sizes() ? count_ - started_ : 1;
    request.runner->repeat(*loop_.body, loop_.body->steps.back(), sizes_, body_.slots_,
                           request.stats, iterations, [this] {
                             check_interrupt();
                             if (started_ > settled_at_) pass_on();
                             point_results();
                             ++started_;
                           });
    pass_on();
  }
  for (size_t i = 0; i < carried_; ++i) {
    if (is_stacked(i)) keep(i, body_.result(loop_.results[i]));
  }
}

bool Frame::CountedLoop::is_stacked(size_t carried) const {
  return std::ranges::count(std::span(loop_.results).subspan(carried_), loop_.results[carried]) > 0;
}

/// The outputs of no iterations.
void Frame::CountedLoop::skip() {
  for (size_t i = 0; i < carried_; ++i) keep(i, outer_.slots_[step_.inputs[1 + i]]);
  for (size_t i = carried_; i < dims_.size(); ++i) {
    const Slot& slot = outer_.routine_.slots[step_.outputs[i]];
    dims_[i].clear();
    for (size_t axis = 1; axis < slot.shape.size(); ++axis) {
      if (slot.defines[axis]) sizes_.set(slot.shape[axis], 0);
      dims_[i].push_back(sizes_(slot.shape[axis]));
    }
    make_stack(i, dims_[i]);
  }
}

/// Checks the sizes of the next iteration. Returns whether all the later ones have the same.
bool Frame::CountedLoop::settle_sizes() {
  const Routine& routine = *loop_.body;
  body_.learn_sizes(routine.inputs);
  for (const Step& step : std::span(routine.steps).first(routine.steps.size() - 1))
    body_.require(std::get<RequireStep>(step.action), step);
  settled_at_ = started_;
  bool is_steady = true;
  for (size_t i = 0; i < dims_.size(); ++i) {
    if (loop_.results[i] < 0) continue;
    Dims& dims = body_.dims_;
    dims.clear();
    for (const Expr size : routine.slots[routine.outputs[loop_.results[i]]].shape)
      dims.push_back(sizes_(size));
    if (i < carried_) {
      is_steady &= dims == body_.slots_[routine.inputs[i]].dims();
    } else if (started_ == 0) {
      make_stack(i, dims);
    } else if (dims != dims_[i]) {
      throw UserError(
          cat(step_.name, ": a stacked result changes shape from ", dims_[i], " to ", dims),
          "check the shapes of the inputs");
    }
    dims_[i] = dims;
  }
  return is_steady;
}

void Frame::CountedLoop::make_stack(size_t position, const Dims& slice) {
  Dims& dims = outer_.dims_;
  dims.assign(1, count_);
  dims.insert(dims.end(), slice.begin(), slice.end());
  try {
    output(position).reset(outer_.routine_.slots[step_.outputs[position]].dtype, dims);
  } catch (const UserError& error) {
    throw UserError(cat(step_.name, ": ", error.cause()), error.fix());
  }
}

/// Makes the results of the iteration that has ended the inputs of the next.
void Frame::CountedLoop::pass_on() {
  for (size_t i = 0; i < carried_; ++i) {
    if (loop_.strides[i] == 0) {
      body_.feed(i, body_.result(loop_.results[i]));
    } else {
      Tensor& counter = output(i);
      counter.set(0,
                  apply(Op::Add, counter.dtype(), counter.at(0), Scalar::of_int(loop_.strides[i])));
    }
  }
}

void Frame::CountedLoop::point_results() {
  for (size_t i = 0; i < dims_.size(); ++i) {
    if (loop_.results[i] < 0 || (i < carried_ && is_stacked(i))) continue;
    const DType dtype = outer_.routine_.slots[step_.outputs[i]].dtype;
    Tensor& whole = output(i);
    int64_t offset = 0;
    if (i < carried_) {
      std::swap(whole, spares_[i]);
      if (started_ < settled_at_ + 2) whole.reset(dtype, dims_[i]);
    } else {
      offset = whole.bytes() / count_ * started_;
    }
    body_.result(loop_.results[i]).rebind(dtype, dims_[i], whole.data() + offset);
  }
}

/// Copies `value` to an output.
void Frame::CountedLoop::keep(size_t position, const Tensor& value) {
  output(position).reset(value.dtype(), value.dims());
  std::copy_n(value.data(), value.bytes(), output(position).data());
}

}  // namespace tw
