#include "model/variant_search.h"

#include "graph/builder.h"
#include "model/feeds.h"
#include "model/twm_source.h"

namespace tw {

VariantSearch::VariantSearch(LoadedModel& model, std::vector<Feed> feeds, RequestForm form,
                             std::span<const Tensor> request, std::optional<Assumptions> first)
    : model_(model), feeds_(std::move(feeds)), form_(std::move(form)), request_(request) {
  if (first) pending_.push_back(std::move(*first));
  const int graphs = model.twm != nullptr ? model.twm->graph_count() : 1;
  for (int number = 0; number < graphs; ++number)
    pending_.push_back({.equal_sizes = number == 0, .stored_graph = number});
}

std::shared_ptr<Variant> VariantSearch::next() {
  // Guesses multiply, and each costs an import.
  constexpr int kMostImports = 16;
  const auto dims_of = [&](std::string_view input) -> const Dims* {
    for (size_t i = 0; i < request_.size(); ++i) {
      if (same_tensor_name(feeds_[i].name, input)) return &request_[i].dims();
    }
    return nullptr;
  };
  while (!pending_.empty() && imports_++ < kMostImports) {
    AssumptionLog log{std::move(pending_.front()), dims_of};
    pending_.pop_front();
    std::shared_ptr<Variant> variant;
    try {
      variant = std::make_shared<Variant>(model_, feeds_, log, form_);
    } catch (const NeedsSpecialization&) {
      if (!std::exchange(needs_specialization_, true)) fault_ = std::current_exception();
    } catch (const UserError&) {
      if (!fault_) fault_ = std::current_exception();
    }
    add_alternatives(log);
    found_any_ |= variant != nullptr;
    if (variant != nullptr) return variant;
  }
  return nullptr;
}

void VariantSearch::add_alternatives(const AssumptionLog& log) {
  // What no symbolic size can state, separate symbols cannot either.
  if (log.relied_on_equal_sizes && !needs_specialization_ &&
      !std::exchange(broadcasts_queued_, true))
    pending_.push_back({.equal_sizes = false});
  for (const size_t guess : log.guesses) {
    Assumptions other = log.assumptions;
    other.answers.resize(guess);
    other.answers.push_back(true);
    pending_.push_back(std::move(other));
  }
}

void VariantSearch::rethrow_fault() const {
  if (fault_) std::rethrow_exception(fault_);
}

}  // namespace tw
