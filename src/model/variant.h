#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/executable.h"
#include "model/loaded_model.h"
#include "model/size_rules.h"
#include "runtime/program_code.h"

namespace tw {

struct Blob;
struct SavedGraph;

/// A model imported and compiled for one description of its inputs, under one set of assumptions.
/// Tensors are in the order of the feeds that it was made from, whatever order the graph takes them
/// in.
class Variant {
 public:
  /// Only imports. Throws NeedsSpecialization if `feeds` leave too much open, and UserError if they
  /// are not exactly the inputs that the outputs need.
  Variant(LoadedModel& model, std::vector<Feed> feeds, AssumptionLog& log, RequestForm form = {});
  /// Must come before all that needs a program. Throws UserError.
  void compile();

  enum class Fit : uint8_t { None, AfterConversion, Exact };
  [[nodiscard]] Fit fit(std::span<const Tensor> inputs) const;

  /// Throws the UserError that says why a request of these feeds does not fit.
  [[noreturn]] void refuse(std::span<const Tensor> inputs) const;

  [[nodiscard]] bool assumes_equal_sizes() const { return assumptions_.equal_sizes; }
  [[nodiscard]] const SizeRules& size_rules() const { return size_rules_; }
  /// If a request failed because one of the answers was wrong: those before it, and its opposite.
  [[nodiscard]] std::optional<Assumptions> assumptions_after(const SizeError& error) const;
  /// Whether the two are the same graph. Requires both to fit one request.
  [[nodiscard]] bool repeats(const Variant& other) const;

  /// Requires an exact fit, and a `state` if the form has pairs. Without one, variables are the
  /// model's own.
  RequestStats run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs,
                   StateStore* state = nullptr, int64_t last = 0) const;

  /// Writes a .twm file, with the variables as they are now. It also holds the variants of the
  /// same feeds under other assumptions, which are compiled for it. Throws UserError.
  void save(const std::string& path) const;
  /// What `save` writes.
  [[nodiscard]] std::vector<Blob> saved_parts() const;
  /// The variants that such a file holds, in its order and not compiled. Null stands for this one.
  [[nodiscard]] std::vector<std::shared_ptr<Variant>> saved_variants() const;
  /// The parts of a file with a graph for each of those.
  [[nodiscard]] std::vector<Blob> saved_parts(std::span<const SavedGraph> graphs) const;

  /// Exports for the sizes of `inputs`. See ExportRequest. Requires a back end that exports.
  /// `check_inputs` are in the graph's order, and of its types.
  [[nodiscard]] ExportReport export_project(std::span<const Tensor> inputs,
                                            const std::string& directory,
                                            std::optional<std::vector<Tensor>> check_inputs) const;

  /// Null for the reference interpreter.
  [[nodiscard]] const Program* program() const;
  /// It takes the graph's inputs, and leaves the model's variables alone.
  [[nodiscard]] Executable& executable() const { return *executable_; }
  [[nodiscard]] DType dtype(size_t input) const { return slots_[input].dtype; }
  [[nodiscard]] const Graph& graph() const { return graph_; }
  /// For each fed input of the graph, its position among the feeds.
  [[nodiscard]] const std::vector<size_t>& order() const { return order_; }
  [[nodiscard]] bool has_variables() const { return !variable_names_.empty(); }
  [[nodiscard]] size_t variable_count() const { return variable_names_.size(); }
  /// Their values as they are now, in the order that the graph takes them in.
  [[nodiscard]] std::vector<Tensor> variables() const;
  [[nodiscard]] const std::vector<std::string>& output_names() const { return output_names_; }
  [[nodiscard]] int kernel_count() const { return executable_->kernel_count(); }

 private:
  /// What `fit` reads of one input, kept together because every request passes through it.
  struct Slot {
    DType dtype = DType::F32;
    bool fixed_value = false;
    int rank = 0;
  };

  void match_inputs(size_t count);
  /// Whether the last variable is the key of random operators.
  [[nodiscard]] bool draws() const;
  void compile_for_state();
  /// Null unless the program takes and gives device tensors.
  [[nodiscard]] DeviceMemory* device_memory() const;
  [[nodiscard]] std::vector<std::unique_ptr<Executable>> programs_for_states() const;
  RequestStats run_with(StateStore& store, std::span<const Tensor> inputs,
                        std::vector<Tensor>& outputs, int64_t last) const;
  RequestStats execute(std::span<const Tensor> arguments, std::vector<Tensor>& outputs) const;

  LoadedModel& model_;
  /// Comes before all that holds expressions, and so goes after it.
  mutable ExprOwner exprs_{model_.exprs};
  std::vector<Feed> feeds_;
  RequestForm form_;
  Assumptions assumptions_;
  decltype(AssumptionLog::errors) errors_;
  SizeRules size_rules_;
  std::vector<Slot> slots_;
  Dims patterns_;  ///< Every input's sizes, one after another; -1 is open.
  std::vector<size_t> order_;
  bool in_order_ = false;
  std::vector<std::string> variable_names_;
  std::vector<std::string> output_names_;
  std::vector<Tensor> first_variables_;
  std::vector<std::shared_ptr<const void>> texts_;
  Graph graph_;  ///< As imported, whatever the form.
  StateWiring wiring_;
  std::unique_ptr<Executable> executable_;
};

}  // namespace tw
