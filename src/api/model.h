#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "api/entry_point.h"
#include "api/options.h"

namespace tw {

/// A model file, ready for requests. Safe to call from many threads.
///
///     Model model("ranker.pb", {.outputs = {"score"}});
///     std::vector<NamedTensor> outputs = model.run(inputs);
///
/// A caller that counts microseconds keeps an `entry_point` and passes tensors by position.
class Model {
 public:
  /// Reads the file, and compiles nothing yet. Throws UserError.
  Model(const std::string& path, ModelOptions options);

  [[nodiscard]] const ModelOptions& options() const { return loaded_->options; }

  /// The model as its file declares it, from the tensors in `fed` to the outputs. Inputs have the
  /// shapes given in the options.
  [[nodiscard]] ModelSummary summarize(std::span<const std::string> fed = {}) const;

  /// Imports the graph with its declared inputs, without compiling it.
  [[nodiscard]] ImportedModel import() const;

  /// For requests that feed these tensors, which need not be declared inputs.
  [[nodiscard]] std::shared_ptr<EntryPoint> entry_point(std::vector<std::string> names);

  /// Compiles for requests like `typical`, or for the declared inputs if it is empty.
  std::shared_ptr<const Variant> compile(std::span<const NamedTensor> typical = {});

  [[nodiscard]] std::vector<NamedTensor> run(std::span<const NamedTensor> inputs);

 private:
  std::shared_ptr<LoadedModel> loaded_;
  std::mutex mutex_;
  /// By sorted names, latest first.
  std::vector<std::pair<std::vector<std::string>, std::shared_ptr<EntryPoint>>> entry_points_;
};

[[nodiscard]] std::vector<std::string> names_in(std::span<const NamedTensor> tensors);
[[nodiscard]] std::vector<std::string> names_in(std::span<const DeclaredTensor> tensors);

/// `tensors` in the order that `entry` takes them. Requires it to be made from their names.
[[nodiscard]] std::vector<Tensor> in_order_of(const EntryPoint& entry,
                                              std::span<const NamedTensor> tensors);

}  // namespace tw
