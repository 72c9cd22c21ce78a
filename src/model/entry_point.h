#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "model/variant_search.h"

namespace tw {

/// Runs a model on one set of fed tensors, given by position. Safe to call from many threads.
///
/// The model is compiled with symbolic sizes: once for open sizes that are equal where they meet,
/// and once more if a request needs them broadcast, or needs another rank. Where no such graph
/// serves, it is compiled for exactly that request's shapes (and for the values of inputs that
/// decide a shape), and the few latest of those variants are kept.
class EntryPoint {
 public:
  /// `inputs` are what is known of the fed tensors. `needed` are the model's declared inputs that
  /// the outputs depend on when those are fed.
  EntryPoint(std::shared_ptr<LoadedModel> model, std::vector<DeclaredTensor> inputs,
             std::vector<DeclaredTensor> needed);

  /// The order in which `run` takes its tensors.
  [[nodiscard]] const std::vector<DeclaredTensor>& inputs() const { return inputs_; }

  /// Compiles now, or gives null if that takes a request's shapes. Throws UserError if the model is
  /// at fault.
  std::shared_ptr<const Variant> prepare();

  /// What `prepare` gives, or a UserError in place of null.
  [[nodiscard]] std::shared_ptr<const Variant> general_variant();

  /// The variant that a request would first be tried on, compiled if there is none.
  [[nodiscard]] std::shared_ptr<const Variant> variant_for(std::span<const Tensor> inputs);

  struct Result {
    RequestStats stats;
    std::shared_ptr<const Variant> variant;  ///< The one that ran; it names the outputs.
  };

  /// Checks, converts and runs one request. Tensors in `outputs` are reused, so a repeated request
  /// of the model's own types allocates nothing. A UserError leaves the model usable.
  Result run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs);

  /// The time spent importing and compiling so far.
  [[nodiscard]] double compile_seconds() const { return compile_seconds_; }

 private:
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
  };

  [[nodiscard]] Choice look_up(std::span<const Tensor> inputs, const Failures& failures);
  [[nodiscard]] Choice choose(std::span<const Tensor> inputs, const Failures& failures);
  [[nodiscard]] Choice add_fitting(VariantSearch& search, std::span<const Tensor> inputs,
                                   const Failures& failures, bool specialized,
                                   std::shared_ptr<const Variant>& unfit);
  [[nodiscard]] Choice specialize(std::span<const Tensor> inputs, const Failures& failures);
  [[noreturn]] void refuse_for_twm(std::span<const Tensor> inputs, const Failures& failures,
                                   const Variant* unfit) const;
  void rethrow_fault(const VariantSearch& search) const;
  [[nodiscard]] std::vector<Feed> general_feeds(std::span<const Tensor> inputs);
  [[nodiscard]] std::vector<Feed> exact_feeds(std::span<const Tensor> inputs) const;
  void add_variant(const std::shared_ptr<Variant>& variant, bool specialized);
  [[nodiscard]] std::vector<Tensor> converted(std::span<const Tensor> inputs,
                                              const Variant& variant);

  const std::shared_ptr<LoadedModel> model_;
  const std::vector<DeclaredTensor> inputs_;
  const std::vector<DeclaredTensor> needed_;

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

  /// Set once sizes that come from data have had to be broadcast. They most likely will again.
  std::atomic<bool> expects_broadcasts_ = false;
  std::atomic<double> compile_seconds_ = 0;
  std::atomic<bool> told_of_conversion_ = false;
};

}  // namespace tw
