#include "model/state_store.h"

#include <algorithm>
#include <array>

namespace tw {

std::span<const Tensor> StateStore::arguments(const Request& request) {
  const StateWiring& wiring = request.wiring;
  for (size_t pair = 0; pair < wiring.updates.size(); ++pair) {
    const StateWiring::Update& update = wiring.updates[pair];
    // A tensor that is replaced whole stays wherever the program has made it.
    if (request.device != nullptr && (update.axis >= 0 || update.value < 0))
      pairs[pair].move_to(*request.device);
    if (update.axis < 0) {
      pairs[pair].drop_spare_room();
    } else if (update.capacity_of == static_cast<int>(pair)) {
      pairs[pair].set_capacity(update.axis, pairs[pair].buffer().dims()[update.axis]);
    } else {
      const int axis = wiring.updates[update.capacity_of].axis;
      pairs[pair].set_capacity(update.axis, pairs[update.capacity_of].buffer().dims()[axis]);
    }
  }
  arguments_.resize(wiring.arguments.size());
  for (size_t i = 0; i < arguments_.size(); ++i) {
    const auto view = [&](const Tensor& tensor) {
      arguments_[i].rebind(tensor.dtype(), tensor.dims(), tensor.data());
    };
    const auto give_size = [&](int64_t size) {
      arguments_[i].rebind(DType::Bool, std::array<int64_t, 2>{size, 0}, this);
    };
    // More than any output has, and small enough for a device's 32-bit sizes.
    constexpr int64_t kAllPositions = (int64_t{1} << 31) - (1 << 20);
    using enum StateWiring::Argument::Kind;
    switch (const auto [kind, index] = wiring.arguments[i]; kind) {
      case Fed: view(request.inputs[request.order[index]]); break;
      case Variable: view(variables.at(request.variable_names[index])); break;
      case Buffer: view(pairs[index].buffer()); break;
      case Length: give_size(pairs[index].dims()[wiring.updates[index].axis]); break;
      case Last:
        give_size(request.last > 0 ? std::min(request.last, kAllPositions) : kAllPositions);
        break;
    }
  }
  return arguments_;
}

std::vector<Tensor>& StateStore::results(const Request& request, std::vector<Tensor>& outputs) {
  results_.resize(request.wiring.output_count);
  if (request.device != nullptr) {
    std::ranges::fill(results_, device_placeholder());
    for (const StateWiring::Result& result : request.wiring.results) results_[result.output] = {};
    for (const StateWiring::Update& update : request.wiring.updates) {
      for (const int read_by_commit : {update.starts, update.length}) {
        if (read_by_commit >= 0) results_[read_by_commit] = {};
      }
    }
  }
  outputs.resize(request.wiring.results.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    std::swap(outputs[i], results_[request.wiring.results[i].output]);
  return results_;
}

int64_t StateStore::next_length(const StateWiring::Update& update, size_t pair) const {
  if (update.length >= 0) return results_[update.length].int_at(0);
  return pairs[pair].dims()[update.axis] + results_[update.value].dims()[update.axis];
}

void StateStore::commit(const Request& request, std::vector<Tensor>& outputs) {
  const StateWiring& wiring = request.wiring;
  // All that can run out of memory comes before the first change.
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto [output, axis] = wiring.results[i];
    std::swap(outputs[i], results_[output]);
    if (axis < 0 || request.last == 0) continue;
    if (const int64_t spare = outputs[i].dims()[axis] - request.last; spare > 0)
      outputs[i] = copy_of_rows(outputs[i], axis, spare, request.last);
  }
  for (size_t pair = 0; pair < wiring.updates.size(); ++pair) {
    const StateWiring::Update& update = wiring.updates[pair];
    if (update.axis < 0) continue;
    pairs[pair].reserve(update.axis, next_length(update, pair));
    if (request.device != nullptr && update.value >= 0)
      results_[update.value] = to_device(results_[update.value], *request.device);
  }

  TensorCopies copies;
  for (size_t pair = 0; pair < wiring.updates.size(); ++pair) {
    const StateWiring::Update& update = wiring.updates[pair];
    if (update.value < 0) continue;
    Tensor& next = results_[update.value];
    if (update.axis < 0) {
      pairs[pair].swap(next);
    } else if (update.starts < 0) {
      pairs[pair].append(update.axis, next, copies);
    } else {
      pairs[pair].place(update.axis, next, results_[update.starts].as<int64_t>(),
                        next_length(update, pair), copies);
    }
  }
  copies.finish();
  auto next = results_.end() - std::ssize(request.variable_names);
  for (const std::string& name : request.variable_names) std::swap(variables.at(name), *next++);
}

}  // namespace tw
