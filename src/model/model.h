#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "config/options.h"
#include "model/entry_point.h"
#include "model/state.h"

namespace tw {

/// The content of a model's file, which is copied, and never written to a disk. It may be a secret,
/// as after decrypting, or come from anywhere, so it must not be a compiled model.
struct ModelBytes {
  std::string_view content;
};

/// The content of a .twm file, whose machine code the caller trusts.
struct CompiledBytes {
  std::string_view content;
};

/// A model file, ready for requests. Safe to call from many threads.
///
///     Model model("ranker.pb", {.outputs = {"score"}}, full_toolchain());
///     std::vector<NamedTensor> outputs = model.run(inputs);
///
/// A caller that counts microseconds keeps an `entry_point` and passes tensors by position.
class Model {
 public:
  /// Reads the model, and compiles nothing yet. Machine code is taken from a path only if that ends
  /// in `.twm`. Throws UserError.
  Model(const std::string& path, ModelOptions options, const Toolchain& toolchain);
  Model(ModelBytes bytes, ModelOptions options, const Toolchain& toolchain);
  Model(CompiledBytes bytes, ModelOptions options, const Toolchain& toolchain);

  [[nodiscard]] const ModelOptions& options() const { return loaded_->options; }
  [[nodiscard]] const Backend& backend() const { return *loaded_->backend; }

  /// The model as its file declares it, from the tensors in `fed` to the outputs. Inputs have the
  /// shapes given in the options.
  [[nodiscard]] ModelSummary summarize(std::span<const std::string> fed = {}) const;

  /// Imports the graph with its declared inputs, without compiling it. It must not outlive this
  /// model, or the caller's ExprOwner.
  [[nodiscard]] ImportedModel import() const;

  /// For requests that feed these tensors, which need not be declared inputs.
  [[nodiscard]] std::shared_ptr<EntryPoint> entry_point(std::vector<std::string> names,
                                                        RequestForm form = {});

  /// An empty state, with a copy of the variables as they are now. Without `pairs` it has the
  /// default ones. `initial` are first values for some of their inputs. Throws UserError.
  [[nodiscard]] std::unique_ptr<State> new_state(std::vector<StatePair> pairs = {},
                                                 std::span<const NamedTensor> initial = {});
  /// The same object for the same pairs, which may be none. Throws UserError.
  [[nodiscard]] std::shared_ptr<const StateLayout> state_layout(std::span<const StatePair> pairs);
  [[nodiscard]] bool owns(const StateLayout& layout) const {
    return layout.model.lock() == loaded_;
  }

  /// Compiles for requests like `typical`, or for the declared inputs if it is empty.
  std::shared_ptr<const Variant> compile(std::span<const NamedTensor> typical = {});

  [[nodiscard]] std::vector<NamedTensor> run(std::span<const NamedTensor> inputs);

 private:
  Model(ModelOptions options, const Toolchain& toolchain, FunctionRef<void(LoadedModel&)> open);

  [[nodiscard]] ModelSummary summarize(std::span<const std::string> fed,
                                       const std::vector<std::string>& outputs) const;
  [[nodiscard]] std::vector<StatePair> pairs_by_name() const;
  [[nodiscard]] StateLayout read_layout(std::span<const StatePair> pairs) const;

  std::shared_ptr<LoadedModel> loaded_;
  std::mutex mutex_;
  /// By sorted names, latest first.
  std::vector<std::pair<std::vector<std::string>, std::shared_ptr<EntryPoint>>> entry_points_;

  std::mutex layouts_mutex_;
  std::optional<std::vector<StatePair>> default_pairs_;
  std::vector<std::shared_ptr<const StateLayout>> layouts_;
};

[[nodiscard]] std::vector<std::string> names_in(std::span<const NamedTensor> tensors);
[[nodiscard]] std::vector<std::string> names_in(std::span<const DeclaredTensor> tensors);

/// `tensors` in the order that `entry` takes them. Requires it to be made from their names.
[[nodiscard]] std::vector<Tensor> in_order_of(const EntryPoint& entry,
                                              std::span<const NamedTensor> tensors);

}  // namespace tw
