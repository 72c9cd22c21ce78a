#include "model/entry_point.h"

#include "model/feeds.h"

namespace tw {

EntryPoint::Result EntryPoint::run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs,
                                   StateStore* state, int64_t last) {
  // Each round rules out a variant, and a search has only so many.
  for (Failures failures;;) {
    Choice choice = choose(inputs, failures);
    const Variant& variant = *choice.variant;
    try {
      const RequestStats stats =
          choice.fit == Variant::Fit::Exact
              ? variant.run(inputs, outputs, state, last)
              : variant.run(converted(inputs, variant), outputs, state, last);
      note_success(variant, failures);
      return {stats, std::move(choice.variant)};
    } catch (const SizeError& error) {
      failures.add(std::move(choice), error);
    }
  }
}

std::vector<Tensor> EntryPoint::converted(std::span<const Tensor> inputs, const Variant& variant) {
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    tensors.push_back(convert_input(this->inputs()[i].name, inputs[i], variant.dtype(i)));
  }
  if (told_of_conversion_.exchange(true)) return tensors;
  std::map<std::pair<DType, DType>, std::vector<std::string>> names_by_types;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].dtype() == variant.dtype(i)) continue;
    names_by_types[{inputs[i].dtype(), variant.dtype(i)}].push_back(quote(this->inputs()[i].name));
  }
  for (const auto& [types, names] : names_by_types) {
    options().notice(
        cat("converted ", listing(names), " from ", types.first, " to ", types.second));
  }
  return tensors;
}

}  // namespace tw
