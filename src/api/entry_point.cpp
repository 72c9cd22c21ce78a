#include "api/entry_point.h"

#include <algorithm>
#include <chrono>

#include "api/feeds.h"
#include "base/error.h"
#include "base/strings.h"
#include "graph/builder.h"

namespace tw {
namespace {

/// Of each kind. Every variant holds its own packing of the weights.
constexpr size_t kMostVariants = 8;

}  // namespace

EntryPoint::EntryPoint(std::shared_ptr<LoadedModel> model, std::vector<DeclaredTensor> inputs,
                       std::vector<DeclaredTensor> needed)
    : model_(std::move(model)),
      inputs_(std::move(inputs)),
      needed_(std::move(needed)),
      needs_value_(inputs_.size()),
      seen_dims_(inputs_.size()) {}

std::shared_ptr<const Variant> EntryPoint::prepare() {
  const std::scoped_lock lock(compile_mutex_);
  {
    const std::scoped_lock lists(variants_mutex_);
    if (!general_.empty()) return general_.front();
  }
  if (needs_shapes_) return nullptr;
  std::vector<Feed> feeds;
  for (const DeclaredTensor& input : inputs_) {
    if (!input.dtype || !input.dims) return nullptr;
    feeds.push_back({.name = input.name, .dims = input.dims});
  }
  try {
    return add_variant(std::move(feeds), false);
  } catch (const NeedsSpecialization&) {
    needs_shapes_ = true;
    return nullptr;
  }
}

std::shared_ptr<const Variant> EntryPoint::general_variant() {
  if (auto variant = prepare()) return variant;
  throw UserError("the model cannot be compiled without knowing more of its inputs",
                  "give their shapes with --shape, or a typical request with --inputs");
}

std::shared_ptr<const Variant> EntryPoint::variant_for(std::span<const Tensor> inputs) {
  return choose(inputs, false).variant;
}

EntryPoint::Result EntryPoint::run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs) {
  const auto run_on = [&](Choice& choice) -> Result {
    const Variant& variant = *choice.variant;
    const RequestStats stats = choice.fit == Variant::Fit::Exact
                                   ? variant.run(inputs, outputs)
                                   : variant.run(converted(inputs, variant), outputs);
    return {stats, std::move(choice.variant)};
  };
  Choice choice = choose(inputs, false);
  try {
    return run_on(choice);
  } catch (const SizeError& error) {
    if (choice.specialized) throw;
    if (model_->twm != nullptr) {
      const std::string rows = describe_uneven_rows(inputs_, inputs);
      throw UserError(rows.empty() ? error.cause() : "the inputs differ in their batch: " + rows,
                      "check the shapes of the inputs; if they are meant, compile the original "
                      "model again, and give them with --shape");
    }
  }
  choice = choose(inputs, true);
  return run_on(choice);
}

EntryPoint::Choice EntryPoint::look_up(std::span<const Tensor> inputs, bool specialized_only) {
  const std::scoped_lock lock(variants_mutex_);
  // A specialised variant exists because the general one failed on its shapes, so it goes first.
  for (auto* variants : {&specialized_, &general_}) {
    for (auto candidate = variants->begin(); candidate != variants->end(); ++candidate) {
      const Variant::Fit fit = (*candidate)->fit(inputs);
      if (fit == Variant::Fit::None) continue;
      std::rotate(variants->begin(), candidate, candidate + 1);
      return {variants->front(), fit, variants == &specialized_};
    }
    if (specialized_only) break;
  }
  return {};
}

EntryPoint::Choice EntryPoint::choose(std::span<const Tensor> inputs, bool specialized_only) {
  TW_ASSERT(inputs.size() == inputs_.size());
  if (Choice choice = look_up(inputs, specialized_only); choice.variant) return choice;
  for (size_t i = 0; i < inputs.size(); ++i) check_shape(inputs_[i], inputs[i].dims());

  const std::scoped_lock lock(compile_mutex_);
  if (Choice choice = look_up(inputs, specialized_only); choice.variant) return choice;
  bool general_failed = false;
  if (!specialized_only && !needs_shapes_) {
    try {
      add_variant(general_feeds(inputs), false);
      if (Choice choice = look_up(inputs, false); choice.variant) return choice;
    } catch (const UserError&) {
      // With real sizes the model either imports, or fails with a message that shows them.
      general_failed = true;
    }
  }
  specialize(inputs);
  needs_shapes_ |= general_failed;
  Choice choice = look_up(inputs, true);
  if (!choice.variant) {
    // Only the importer knows the shape that the model gives a tensor in its middle.
    const Variant& variant = *specialized_.front();
    for (size_t i = 0; i < variant.order().size(); ++i) {
      const size_t input = variant.order()[i];
      const TensorType& type = variant.graph().type(variant.graph().inputs()[i]);
      check_shape(declaration_of(inputs_[input].name, type), inputs[input].dims());
    }
    TW_UNREACHABLE("a request does not fit the variant made for it");
  }
  return choice;
}

std::vector<Feed> EntryPoint::general_feeds(std::span<const Tensor> inputs) {
  std::vector<Feed> feeds;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Feed& feed = feeds.emplace_back(Feed{.name = inputs_[i].name, .dims = inputs_[i].dims});
    if (!inputs_[i].dtype) feed.dtype = inputs[i].dtype();
    if (feed.dims) continue;
    // Constant sizes make better kernels, so only the batch and what has been seen to vary is open.
    const Dims& dims = inputs[i].dims();
    Dims& seen = seen_dims_[i];
    if (seen.size() != dims.size()) seen = dims;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (axis == 0 || seen[axis] != dims[axis]) seen[axis] = -1;
    }
    feed.dims = seen;
  }
  return feeds;
}

std::vector<Feed> EntryPoint::exact_feeds(std::span<const Tensor> inputs) const {
  std::vector<Feed> feeds;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const DeclaredTensor& input = inputs_[i];
    Feed& feed = feeds.emplace_back(Feed{.name = input.name, .dims = inputs[i].dims()});
    if (!input.dtype) feed.dtype = inputs[i].dtype();
    if (!needs_value_[i]) continue;
    const Tensor value =
        convert_input(input.name, inputs[i], input.dtype.value_or(inputs[i].dtype()));
    feed.value = value.dtype() == DType::String ? own_strings(value) : value.clone();
  }
  return feeds;
}

void EntryPoint::specialize(std::span<const Tensor> inputs) {
  // Each round fixes the value of at least one more input, so this ends.
  while (true) {
    try {
      add_variant(exact_feeds(inputs), true);
      return;
    } catch (const NeedsSpecialization& need) {
      bool progress = false;
      for (const std::string& name : need.inputs()) {
        const DeclaredTensor* const input = find_declared(inputs_, name);
        if (input == nullptr || needs_value_[input - inputs_.data()]) continue;
        needs_value_[input - inputs_.data()] = progress = true;
      }
      if (!progress) throw;
    } catch (const UserError& error) {
      const std::string rows = describe_uneven_rows(inputs_, inputs);
      if (rows.empty() || general_.empty()) throw;
      throw UserError(cat("the inputs differ in their batch: ", rows, "; ", error.cause()),
                      "give every input the same number of rows");
    }
  }
}

std::shared_ptr<const Variant> EntryPoint::add_variant(std::vector<Feed> feeds, bool specialized) {
  const auto start = std::chrono::steady_clock::now();
  std::shared_ptr<const Variant> variant;
  try {
    variant = std::make_shared<const Variant>(*model_, std::move(feeds));
  } catch (const UserError&) {
    // An import cannot get far without an input whose shape the model does not declare.
    const auto stops_import = [&](const DeclaredTensor& input) {
      return (!input.dims || !input.dtype) && find_declared(inputs_, input.name) == nullptr;
    };
    if (std::ranges::any_of(needed_, stops_import)) check_names(inputs_, needed_);
    throw;
  }
  compile_seconds_ +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  std::shared_ptr<const Variant> evicted;  // Destroyed after the lock is released.
  const std::scoped_lock lock(variants_mutex_);
  auto& variants = specialized ? specialized_ : general_;
  variants.insert(variants.begin(), variant);
  if (variants.size() > kMostVariants) {
    evicted = std::move(variants.back());
    variants.pop_back();
  }
  return variant;
}

std::vector<Tensor> EntryPoint::converted(std::span<const Tensor> inputs, const Variant& variant) {
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    tensors.push_back(convert_input(inputs_[i].name, inputs[i], variant.dtype(i)));
  }
  if (told_of_conversion_.exchange(true)) return tensors;
  std::map<std::pair<DType, DType>, std::vector<std::string>> names_by_types;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].dtype() == variant.dtype(i)) continue;
    names_by_types[{inputs[i].dtype(), variant.dtype(i)}].push_back(quote(inputs_[i].name));
  }
  for (const auto& [types, names] : names_by_types) {
    model_->options.notice(
        cat("converted ", listing(names), " from ", types.first, " to ", types.second));
  }
  return tensors;
}

}  // namespace tw
