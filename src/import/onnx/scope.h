#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/function_ref.h"
#include "custom/catalog.h"
#include "import/onnx/call.h"
#include "import/onnx/model.h"
#include "ops/random.h"

namespace tw::onnx {

using Names = std::vector<std::string_view>;

/// The part of a graph that some of its tensors depend on.
struct Dependencies {
  std::vector<const NodeProto*> nodes;  ///< In an order in which they can run.
  Names sources;                        ///< The names read that none of those nodes makes.
};

/// Stops at names that are `given`. Throws UserError on a cycle, or a name that is made twice.
[[nodiscard]] Dependencies find_dependencies(const GraphProto& graph, const Names& wanted,
                                             FunctionRef<bool(std::string_view)> given);

/// Converts one graph, subgraph or function body, and knows what its names stand for.
class Scope {
 public:
  /// For the model's main graph. Unless it `may_box`, every sequence lists its items.
  Scope(const ModelProto& model, const custom::Catalog& operators, Builder& builder, bool may_box);

  [[nodiscard]] const ModelProto& model() const { return *model_; }
  [[nodiscard]] const GraphProto& graph() const { return *graph_; }
  [[nodiscard]] Builder& builder() const { return *builder_; }
  [[nodiscard]] int64_t opset(std::string_view domain) const;
  [[nodiscard]] bool may_box() const { return root_->may_box_; }

  void bind(std::string_view name, Value tensor) { bindings_[name] = {tensor}; }
  void bind_empty_optional(std::string_view name) { bindings_[name] = {.is_empty_optional = true}; }

  void set_random_key(Value key) { root_->random_key_ = key; }
  /// For the node being converted. See ops::RandomStreams.
  [[nodiscard]] Value random_stream(const Dims& own_seed) const {
    return root_->random_streams_.next(*builder_, root_->random_key_, root_->steps_, own_seed);
  }

  /// Lives while a loop's body is converted, so that random operators draw anew in each iteration.
  class LoopStep {
   public:
    LoopStep(const Scope& scope, Value step) : steps_(&scope.root_->steps_) {
      steps_->push_back(step);
    }
    LoopStep(const LoopStep&) = delete;
    LoopStep& operator=(const LoopStep&) = delete;
    ~LoopStep() { steps_->pop_back(); }

   private:
    Values* steps_;
  };

  /// Converts the nodes behind `wanted`.
  std::vector<Binding> resolve(const Names& wanted);

  /// Converts a subgraph that sees this scope's names into `builder`, which is this scope's own or
  /// a child of it, and returns its outputs.
  std::vector<Binding> resolve_subgraph(const GraphProto& graph, Builder& builder,
                                        const std::vector<Binding>& arguments);
  /// The same where only tensors will do.
  Values evaluate_subgraph(const GraphProto& graph, Builder& builder, const Values& arguments);

 private:
  Scope(Scope& outer, const GraphProto& graph, Builder& builder);

  Binding bind_initializer(std::string_view name, const TensorMessage& message);
  Binding lookup(std::string_view name, const NodeProto* reader);
  [[nodiscard]] Attributes attributes_of(const NodeProto& node) const;
  void convert(const NodeProto& node);
  std::vector<Binding> inline_function(const FunctionProto& function, const NodeProto& node,
                                       const std::vector<Binding>& inputs);

  const ModelProto* model_;
  const custom::Catalog* operators_;
  const GraphProto* graph_;
  Builder* builder_;
  Scope* root_;
  Scope* enclosing_ = nullptr;  ///< Whose names are visible here. A function sees none.
  const Opsets* opsets_;
  Attributes function_attributes_;
  std::string prefix_;  ///< The calling nodes' names, which tell inlined copies apart.
  bool may_box_ = false;
  int depth_ = 0;
  int64_t converted_nodes_ = 0;  ///< Counted in the root.
  std::unordered_map<std::string_view, Binding> bindings_;

  // Only the root's are used.
  Value random_key_;
  ops::RandomStreams random_streams_;
  Values steps_;
};

}  // namespace tw::onnx
