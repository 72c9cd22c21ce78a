#pragma once

#include <deque>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "model/variant.h"

namespace tw {

/// Imports, one by one, the graphs that a model has for one description of its inputs. The first
/// assumes most, and the second broadcasts at run time. Each guess that an import makes leads to
/// another, which guesses otherwise.
class VariantSearch {
 public:
  /// `request`, which may be empty, is in the order of `feeds` and must outlast the search.
  /// `first` is tried before all the others.
  VariantSearch(LoadedModel& model, std::vector<Feed> feeds, RequestForm form = {},
                std::span<const Tensor> request = {}, std::optional<Assumptions> first = {});

  /// The next that can be imported, not yet compiled, or null after the last.
  [[nodiscard]] std::shared_ptr<Variant> next();

  [[nodiscard]] bool found_any() const { return found_any_; }
  /// Whether a request might lead to a graph that this search has not reached.
  [[nodiscard]] bool gave_up() const { return !pending_.empty(); }
  /// Throws what made an import fail, if one did. NeedsSpecialization goes before other errors.
  void rethrow_fault() const;

 private:
  void add_alternatives(const AssumptionLog& log);

  LoadedModel& model_;
  std::vector<Feed> feeds_;
  RequestForm form_;
  std::span<const Tensor> request_;
  std::deque<Assumptions> pending_;
  bool broadcasts_queued_ = false;
  int imports_ = 0;
  bool found_any_ = false;
  std::exception_ptr fault_;
  bool needs_specialization_ = false;
};

}  // namespace tw
