// The part of Model that makes states.

#include <algorithm>

#include "base/error.h"
#include "model/feeds.h"
#include "model/model.h"

namespace tw {
namespace {

void check_pairs(std::span<const StatePair> pairs, std::span<const DeclaredTensor> inputs) {
  for (auto pair = pairs.begin(); pair != pairs.end(); ++pair) {
    if (find_declared(inputs, pair->input) == nullptr) {
      std::vector<std::string> names = names_in(inputs);
      std::ranges::transform(names, names.begin(), quote);
      throw UserError(
          cat("a pair feeds ", quote(pair->input), ", which is not an input"),
          "name the input first and the output second; the inputs are " + listing(names));
    }
    for (const auto side : {&StatePair::input, &StatePair::output}) {
      const auto repeats = [&](const StatePair& it) {
        return same_tensor_name(it.*side, *pair.*side);
      };
      if (std::any_of(pairs.begin(), pair, repeats))
        throw UserError(cat("two pairs name ", quote(*pair.*side)),
                        "pair one input with one output");
    }
  }
}

bool has_pairs(const StateLayout& layout, std::span<const StatePair> pairs) {
  return std::ranges::is_permutation(layout.tensors, pairs, {}, &CarriedTensor::pair);
}

}  // namespace

std::vector<StatePair> Model::pairs_by_name() const {
  // The options may ask for the logits alone, and the pairs' outputs are then added to them.
  return default_pairs(names_in(summarize().inputs), names_in(summarize({}, {}).outputs));
}

StateLayout Model::read_layout(std::span<const StatePair> pairs) const {
  const ModelSummary usual = summarize();
  std::vector<std::string> outputs =
      options().outputs.empty() ? names_in(usual.outputs) : options().outputs;
  const size_t usual_count = outputs.size();
  for (const StatePair& pair : pairs) {
    const auto is_it = [&](const std::string& name) { return same_tensor_name(name, pair.output); };
    if (std::ranges::none_of(outputs, is_it)) outputs.push_back(pair.output);
  }
  if (outputs.size() == usual_count) outputs.clear();
  const std::vector<DeclaredTensor> inputs =
      outputs.empty() ? usual.inputs : summarize({}, outputs).inputs;
  check_pairs(pairs, inputs);

  std::vector<Feed> feeds;
  feeds.reserve(inputs.size());
  for (const DeclaredTensor& input : inputs)
    feeds.push_back({.name = input.name, .dims = input.dims});
  const std::shared_ptr<const Variant> general =
      VariantSearch(*loaded_, std::move(feeds), {.outputs = outputs}).next();
  const TemporaryExprs exprs;
  // Each pair is read in the order of the graph's inputs, which is how a saved program takes them.
  std::vector<StatePair> ordered(pairs.begin(), pairs.end());
  std::ranges::sort(ordered, {},
                    [&](const StatePair& it) { return find_declared(inputs, it.input); });
  StateLayout layout = general != nullptr
                           ? layout_of(general->graph(), general->variable_count(), ordered)
                           : layout_of(inputs, ordered);
  layout.model = loaded_;
  layout.has_default_pairs =
      outputs.empty() && ordered == default_pairs(names_in(inputs), names_in(usual.outputs));
  layout.outputs = std::move(outputs);
  return layout;
}

std::shared_ptr<const StateLayout> Model::state_layout(std::span<const StatePair> pairs) {
  const std::scoped_lock lock(layouts_mutex_);
  for (const std::shared_ptr<const StateLayout>& layout : layouts_) {
    if (has_pairs(*layout, pairs)) return layout;
  }
  return layouts_.emplace_back(std::make_shared<const StateLayout>(read_layout(pairs)));
}

std::unique_ptr<State> Model::new_state(std::vector<StatePair> pairs,
                                        std::span<const NamedTensor> initial) {
  if (pairs.empty()) {
    const std::scoped_lock lock(layouts_mutex_);
    if (!default_pairs_) default_pairs_ = pairs_by_name();
    pairs = *default_pairs_;
  }
  std::shared_ptr<const StateLayout> layout = state_layout(pairs);
  if (layout->tensors.empty() && !layout->has_variables) {
    throw UserError(
        "the model has no variables, and no input like 'past_key_values.X' with an "
        "output 'present.X'",
        "give the pairs: each input, with the output that is its next value");
  }
  const std::scoped_lock lock(loaded_->variables_mutex);
  return std::make_unique<State>(std::move(layout), initial, loaded_->store.variables);
}

}  // namespace tw
