#include "model/state.h"

#include <algorithm>

#include "base/error.h"
#include "model/feeds.h"

namespace tw {
namespace {

[[noreturn]] void refuse_busy_state() {
  throw UserError("the state is in use by another thread",
                  "give each thread a state of its own, new or copied");
}

}  // namespace

State::State(std::shared_ptr<const StateLayout> layout, std::span<const NamedTensor> initial,
             std::map<std::string, Tensor> variables)
    : layout_(std::move(layout)), given_(layout_->tensors.size()) {
  const std::vector<CarriedTensor>& tensors = layout_->tensors;
  store_.variables = std::move(variables);
  store_.pairs.resize(tensors.size());
  for (const auto& [name, value] : initial) {
    const auto found = std::ranges::find_if(
        tensors, [&](const CarriedTensor& it) { return same_tensor_name(it.pair.input, name); });
    if (found == tensors.end()) {
      throw UserError(cat("an initial value is given for ", quote(name), ", which no pair feeds"),
                      "name each value as the input of its pair");
    }
    check_shape(found->declared, value.dims());
    const StateTensor typed(
        convert_input(name, value, found->declared.dtype.value_or(value.dtype())));
    store_.pairs[found - tensors.begin()] = StateTensor(typed.value());
    given_[found - tensors.begin()] = true;
  }
  start({}, {});
}

void State::start(std::span<const std::string> names, std::span<const Tensor> inputs) {
  for (size_t pair = 0; pair < given_.size(); ++pair) {
    if (given_[pair]) continue;
    const auto& [name, dtype, declared] = layout_->tensors[pair].declared;
    if (!dtype || !declared) {
      throw UserError(cat("the model does not say what type and rank ", quote(name), " has"),
                      "give it an initial value");
    }
    Dims dims = *declared;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      dims[axis] = std::max<int64_t>(dims[axis], 0);
      const std::optional<NamedAxis>& fed = layout_->tensors[pair].follows[axis];
      for (size_t i = 0; fed && i < inputs.size(); ++i) {
        if (same_tensor_name(names[i], fed->name) && fed->axis < inputs[i].rank())
          dims[axis] = inputs[i].dims()[fed->axis];
      }
    }
    store_.pairs[pair] = StateTensor(Tensor::zeros(*dtype, std::move(dims)));
  }
}

std::unique_ptr<State> State::copy() const {
  const std::shared_lock lock = lock_to_read();
  auto other = std::unique_ptr<State>(new State(layout_));
  other->given_ = given_;
  other->started_ = started_;
  other->store_.variables = store_.variables;
  for (const StateTensor& tensor : store_.pairs) other->store_.pairs.emplace_back(tensor.value());
  return other;
}

void State::rewind(int64_t count) {
  const std::unique_lock lock = lock_to_change();
  if (count == 0) return;
  const std::vector<CarriedTensor>& tensors = layout_->tensors;
  const auto replaced = std::ranges::find_if(
      tensors, [](const CarriedTensor& it) { return it.growing_axis < 0 && !it.stays; });
  if (replaced != tensors.end() || layout_->has_variables || !layout_->grows()) {
    throw UserError(cat("cannot rewind a state that does not grow",
                        replaced == tensors.end() ? ""
                                                  : cat(": each request replaces ",
                                                        quote(replaced->pair.input), " whole")),
                    "copy the state at the point that you want to come back to");
  }
  if (count < 0 || count > positions()) {
    throw UserError(
        cat("cannot rewind by ", count, ": the state holds ", positions(), " positions"),
        cat("give a number from 0 to ", positions()));
  }
  for (size_t pair = 0; pair < tensors.size(); ++pair) {
    if (const int axis = tensors[pair].growing_axis; axis >= 0)
      store_.pairs[pair].drop_rows(axis, count);
  }
}

int64_t State::length() const {
  const std::shared_lock lock = lock_to_read();
  return positions();
}

int64_t State::positions() const {
  std::optional<int64_t> fewest;
  for (size_t pair = 0; pair < given_.size(); ++pair) {
    const int axis = layout_->tensors[pair].growing_axis;
    if (axis < 0) continue;
    const int64_t held = store_.pairs[pair].dims()[axis];
    fewest = std::min(fewest.value_or(held), held);
  }
  return fewest.value_or(0);
}

std::vector<NamedTensor> State::tensors() const {
  const std::shared_lock lock = lock_to_read();
  std::vector<NamedTensor> all;
  for (const StateTensor& tensor : store_.pairs)
    all.push_back({layout_->tensors[all.size()].pair.input, to_host(tensor.value())});
  for (const auto& [name, value] : store_.variables)
    all.push_back({name, StateTensor(to_host(value)).value()});
  return all;
}

std::unique_lock<std::shared_mutex> State::lock_to_change() {
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) refuse_busy_state();
  return lock;
}

std::shared_lock<std::shared_mutex> State::lock_to_read() const {
  std::shared_lock lock(mutex_, std::try_to_lock);
  if (!lock) refuse_busy_state();
  return lock;
}

}  // namespace tw
