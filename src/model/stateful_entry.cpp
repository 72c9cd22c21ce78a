#include "model/stateful_entry.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "model/feeds.h"

namespace tw {

void StatefulEntry::adopt(const State* state) {
  if (layout_ != nullptr && state != nullptr && layout_ == state->layout()) return;
  std::shared_ptr<const StateLayout> layout =
      state != nullptr ? state->layout() : model_.state_layout({});
  if (layout == layout_) return;
  if (!model_.owns(*layout)) {
    throw UserError("the state belongs to another model",
                    "run it on the model that made it, or give its tensors to this model's new "
                    "state as initial values");
  }
  int fed_flag = -1;
  for (int i = 0; i < std::ssize(names_); ++i) {
    if (layout->cache_flag && same_tensor_name(names_[i], layout->cache_flag->name)) fed_flag = i;
    for (const CarriedTensor& tensor : layout->tensors) {
      if (!same_tensor_name(names_[i], tensor.pair.input)) continue;
      throw UserError(cat("input ", quote(names_[i]), " is fed, and the state holds it too"),
                      "leave it out, or give it to a new state as an initial value");
    }
  }
  fed_flag_ = fed_flag;
  routes_ = {};
  layout_ = std::move(layout);
}

bool StatefulEntry::has_past(std::span<const Tensor> inputs, const State* state) const {
  if (!layout_->cache_flag) return true;
  if (fed_flag_ < 0) return layout_->grows() ? state->positions() > 0 : state->started_;
  const Tensor flag = convert_input(names_[fed_flag_], host_view(inputs[fed_flag_]), DType::Bool);
  check_shape(*layout_->cache_flag, flag.dims());
  return flag.int_at(0) != 0;
}

const StatefulEntry::Route& StatefulEntry::route(bool has_past, bool slices) {
  Route& route = routes_[has_past ? 1 : 0][slices ? 1 : 0];
  if (route.entry != nullptr) return route;
  std::vector<std::string> names = names_;
  for (const CarriedTensor& tensor : layout_->tensors) names.push_back(tensor.pair.input);
  if (layout_->cache_flag && fed_flag_ < 0) names.push_back(layout_->cache_flag->name);
  Route made{model_.entry_point(names, {layout_->outputs, layout_, has_past, slices})};
  const DeclaredIndex index(made.entry->inputs());
  for (const std::string& name : names)
    made.positions.push_back(index.find(name) - made.entry->inputs().data());
  return route = std::move(made);
}

double StatefulEntry::compile_seconds() const {
  double seconds = 0;
  for (const Route& route : routes_ | std::views::join) {
    if (route.entry != nullptr) seconds += route.entry->compile_seconds();
  }
  return seconds;
}

EntryPoint::Result StatefulEntry::run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs,
                                      const RunOptions& options) {
  const auto [state, last] = options;
  if (last < 0)
    throw UserError(cat("cannot return the last ", last, " positions"), "ask for 1 or more");
  adopt(state);
  if (last > 0 && layout_->token_axes.empty()) {
    throw UserError("no output is known to run along the new tokens, so none has last positions",
                    "leave out `last`, or export the model with an open length");
  }
  std::unique_lock<std::shared_mutex> lock;
  if (state != nullptr) lock = state->lock_to_change();
  const bool flag = has_past(inputs, state);
  // A decoder's prompt and tokens share one program, whether or not they ask for `last`.
  const auto& [entry, positions] = route(flag, last > 0 || layout_->grows());

  all_inputs_.resize(positions.size());
  auto position = positions.begin();
  for (const Tensor& input : inputs)
    all_inputs_[*position++].rebind(input.dtype(), input.dims(), input.data());
  if (state == nullptr) return entry->run(all_inputs_, outputs, nullptr, last);

  try {
    if (!state->started_) state->start(names_, inputs);
    // These only choose the variant, by their shapes. It then takes the buffers from the store.
    for (const StateTensor& tensor : state->store_.pairs) {
      all_inputs_[*position++].rebind(tensor.buffer().dtype(), tensor.dims(),
                                      tensor.buffer().data());
    }
    if (position != positions.end())
      all_inputs_[*position].rebind(DType::Bool, layout_->cache_flag.value().dims.value(), &flag);
    EntryPoint::Result result = entry->run(all_inputs_, outputs, &state->store_, last);
    state->started_ = true;
    return result;
  } catch (...) {
    if (!state->started_) state->start({}, {});
    throw;
  }
}

}  // namespace tw
