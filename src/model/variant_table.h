#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "model/variant_search.h"

namespace tw {

/// The compiled variants of a model for one set of fed tensors. Safe to call from many threads.
///
/// The model is compiled with symbolic sizes: once for open sizes that are equal where they meet,
/// and once more if a request needs them broadcast, or needs another rank. Where no such graph
/// serves, it is compiled for exactly that request's shapes (and for the values of inputs that
/// decide a shape), and the few latest of those variants are kept.
class VariantTable {
 public:
  /// `inputs` are what is known of the fed tensors. `needed` are the model's declared inputs that
  /// the outputs depend on when those are fed.
  VariantTable(std::shared_ptr<LoadedModel> model, std::vector<DeclaredTensor> inputs,
               std::vector<DeclaredTensor> needed, RequestForm form = {});

  /// The order in which a request gives its tensors.
  [[nodiscard]] const std::vector<DeclaredTensor>& inputs() const { return inputs_; }

  [[nodiscard]] const RequestForm& form() const { return form_; }

  /// Compiles now, or gives null if that takes a request's shapes. Throws UserError if the model is
  /// at fault.
  std::shared_ptr<const Variant> prepare();

  /// What `prepare` gives, or a UserError in place of null.
  [[nodiscard]] std::shared_ptr<const Variant> general_variant();

  /// The variant that a request would first be tried on, compiled if there is none.
  [[nodiscard]] std::shared_ptr<const Variant> variant_for(std::span<const Tensor> inputs);

  /// The time spent importing and compiling so far.
  [[nodiscard]] double compile_seconds() const { return compile_seconds_; }

 protected:
  struct Choice {
    std::shared_ptr<const Variant> variant;
    Variant::Fit fit = Variant::Fit::None;
    bool specialized = false;
  };

  /// The variants on which one request has failed, since sizes that come from its data broke what
  /// they assume.
  struct Failures {
    std::vector<std::shared_ptr<const Variant>> variants;
    std::optional<SizeError> latest;
    bool specialized = false;  ///< Of the latest.
    /// What the failures suggest instead, for general and for specialised variants.
    std::array<std::vector<Assumptions>, 2> suggestions;

    void add(Choice choice, const SizeError& error);
    /// The suggestion with the most answers that are known to be right. Each is given once.
    [[nodiscard]] std::optional<Assumptions> take_suggestion(bool for_specialized);
  };

  [[nodiscard]] const ModelOptions& options() const { return model_->options; }
  /// A variant that fits and has not failed, compiled if there is none. Throws UserError.
  [[nodiscard]] Choice choose(std::span<const Tensor> inputs, Failures& failures);
  void note_success(const Variant& variant, const Failures& failures);

 private:
  [[nodiscard]] Choice look_up(std::span<const Tensor> inputs, const Failures& failures);
  [[nodiscard]] Choice add_fitting(VariantSearch& search, std::span<const Tensor> inputs,
                                   const Failures& failures, bool specialized,
                                   std::shared_ptr<const Variant>& unfit);
  [[nodiscard]] Choice specialize(std::span<const Tensor> inputs, Failures& failures);
  [[noreturn]] void refuse_for_twm(std::span<const Tensor> inputs, const Failures& failures,
                                   const Variant* unfit) const;
  void rethrow_fault(const VariantSearch& search) const;
  [[nodiscard]] std::vector<Feed> general_feeds(std::span<const Tensor> inputs);
  [[nodiscard]] std::vector<Feed> exact_feeds(std::span<const Tensor> inputs) const;
  void add_variant(const std::shared_ptr<Variant>& variant, bool specialized);

  const std::shared_ptr<LoadedModel> model_;
  const std::vector<DeclaredTensor> inputs_;
  const std::vector<DeclaredTensor> needed_;
  const RequestForm form_;

  /// Guards the two lists, latest first. Never held while compiling, so warm requests do not wait.
  std::mutex variants_mutex_;
  std::vector<std::shared_ptr<const Variant>> general_;
  std::vector<std::shared_ptr<const Variant>> specialized_;

  /// Held while compiling. Guards what earlier attempts have shown.
  std::mutex compile_mutex_;
  bool needs_shapes_ = false;
  bool has_open_sizes_ = false;  ///< The model has been imported with them.
  std::vector<bool> needs_value_;
  std::vector<Dims> seen_dims_;  ///< Of inputs of unknown rank; -1 where requests have differed.

  /// For how many more requests the variants that broadcast go first, since sizes that come from
  /// data have just needed them.
  std::atomic<int> expected_broadcasts_ = 0;
  std::atomic<double> compile_seconds_ = 0;
};

}  // namespace tw
