// The part of Frame that keeps tensors on a device with memory of its own.

#include <utility>

#include "runtime/device_tensor.h"
#include "runtime/frame.h"

namespace tw {

void Frame::expect_readers(size_t output, Readers readers) {
  later_readers_[routine_.outputs[output]] = readers;
}

Readers Frame::readers(int slot) const { return own_readers_[slot] | later_readers_[slot]; }

bool Frame::allocate_on_device(int slot, DType dtype, const Dims& dims) {
  const int64_t bytes = element_count(dims) * byte_size(dtype);
  if (!readers(slot).prefer_device(dtype, bytes)) return false;
  // The old block goes first, so that the new one has its address and the device's table holds.
  slots_[slot] = {};
  slots_[slot] = device_tensor(dtype, dims, request_.device->allocate(bytes));
  return true;
}

/// The device tensors return to their slots afterwards, for the segments that follow.
void Frame::with_inputs_on_host(const Step& step, FunctionRef<void()> action) {
  std::vector<std::pair<int, Tensor>> on_device;
  for (const int slot : step.inputs) {
    if (is_on_device(slots_[slot]))
      on_device.emplace_back(slot, std::exchange(slots_[slot], host_view(slots_[slot])));
  }
  action();
  for (auto& [slot, tensor] : on_device) slots_[slot] = std::move(tensor);
}

/// Uploads, once for all iterations, what the body's segments read. The result must outlast them.
std::vector<Tensor> Frame::move_loop_to_device(const LoopStep& loop, const Step& step,
                                               Frame& body) {
  const auto readers_in_body = [&](size_t input) {
    return body.own_readers_[body.routine_.inputs[input]];
  };
  body.expect_readers(0, {.host = true});
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    // Only the last of a carried value is read after the loop, so the body's needs come first.
    const Readers inside = std::cmp_less(i, loop.carried) ? readers_in_body(i) : Readers();
    body.expect_readers(1 + i, inside.host || inside.device ? inside : readers(step.outputs[i]));
  }
  std::vector<Tensor> uploads;
  for (size_t i = 0; i + 1 < step.inputs.size(); ++i) {
    const Tensor& input = slots_[step.inputs[1 + i]];
    if (is_on_device(input) || !readers_in_body(i).prefer_device(input.dtype(), input.bytes()))
      continue;
    body.feed(i, uploads.emplace_back(to_device(input, *request_.device)));
    block_of(uploads.back()).host_copy = input;
  }
  return uploads;
}

}  // namespace tw
