#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "import/tensorflow/converter.h"
#include "import/tensorflow/list.h"
#include "import/tensorflow/model.h"
#include "import/tensorflow/survey.h"
#include "ops/random.h"

namespace tw::tf {

// TensorFlow's graphs pass more than tensors along their edges, and change state. The importer
// runs them symbolically: calls, handles, lists and assignments all end here, and leave a pure
// graph.

/// Names a variable or a table.
struct Handle {
  std::string name;  ///< Shared by all nodes that declare the same one.
  const NodeDef* declaration = nullptr;
  /// TensorFlow 1's kind of variable, which any operator can take in place of its value.
  bool is_reference = false;

  bool operator==(const Handle&) const = default;
};

[[nodiscard]] Handle handle_to(const NodeDef& declaration);

/// A tensor of TensorFlow's variant type that holds ragged tensors: see variants.h.
struct Variants {
  Value boxes;
  VariantType type;

  bool operator==(const Variants&) const = default;
};

/// What an edge carries. A Value may belong to the builder of an enclosing loop or branch.
using Item = std::variant<std::monostate, Value, const List*, Handle, Variants>;
using Items = std::vector<Item>;

class Importer;

/// The graph being built, and what the variables hold at this point in it.
struct Scope {
  Importer& importer;
  Builder& builder;
  /// Only the variables that a call updates; the others are constants.
  std::map<std::string, Value> variables;

  [[nodiscard]] Scope nested(Builder& inner) const { return {importer, inner, variables}; }
  [[nodiscard]] bool is_nested() const;

  /// The item as a tensor of this builder. Anything else is a UserError.
  [[nodiscard]] Value tensor(const Item& item) const;
  [[nodiscard]] Value read(const Handle& variable) const;
  void write(const Handle& variable, Value value);
};

/// One conversion of a model into one builder.
class Importer {
 public:
  /// With `loading`, assignments fill those resources instead of becoming part of the graph.
  Importer(const ModelFile& model, Builder& builder, Resources* loading,
           custom::Catalog operators = {});

  /// Converts the outermost procedure, and gives its data results.
  Items run(const Procedure& procedure, const Items& arguments);
  /// Converts a function in place of a call of it.
  Items call(Scope& scope, std::string_view function, const NodeDef& caller,
             const Items& arguments);

  [[nodiscard]] const ModelFile& model() const { return *model_; }
  [[nodiscard]] Scope& root() { return root_; }
  [[nodiscard]] Resources* loading() const { return loading_; }
  /// Null if loading leaves it empty.
  [[nodiscard]] const Resource* resource(std::string_view name) const;
  /// The loaded value of a variable, as a constant of the outermost builder.
  [[nodiscard]] Value loaded_value(const std::string& name);
  /// Loaded variables that were assigned. If `root().variables` did not start with all of them,
  /// the graph is wrong, and the model must be converted again.
  [[nodiscard]] std::set<std::string>& updated() { return updated_; }
  /// Their key is among a scope's variables, and so goes through loops and conditionals.
  [[nodiscard]] ops::RandomStreams& random_streams() { return random_streams_; }

  /// Keeps a list for as long as the importer lives.
  [[nodiscard]] const List* keep(List list) { return &lists_.emplace_back(std::move(list)); }

 private:
  class Activation;

  const ModelFile* model_;
  Resources* loading_;
  custom::Catalog operators_;
  Scope root_;
  OperatorUses possibly_unsupported_;
  std::map<std::string, Value> loaded_values_;
  std::set<std::string> updated_;
  ops::RandomStreams random_streams_;
  std::deque<List> lists_;
  int depth_ = 0;
  int64_t converted_nodes_ = 0;
};

/// A node whose operator needs more than a converter gets: it takes or gives items that are not
/// tensors, calls functions, or has an effect.
class Invocation : public OpContext {
 public:
  Invocation(Scope& scope, const NodeDef& node, Items items);

  [[nodiscard]] Scope& scope() const { return *scope_; }
  [[nodiscard]] Importer& importer() const { return scope_->importer; }

  [[nodiscard]] const Items& items() const { return items_; }
  [[nodiscard]] const Item& item(int position) const;
  [[nodiscard]] Value tensor(int position) const { return scope_->tensor(item(position)); }
  [[nodiscard]] const List& list(int position) const;
  [[nodiscard]] const Handle& handle(int position) const;

  /// Converts this node as if it were the ordinary operator `op`, with these inputs.
  [[nodiscard]] Value convert_as(std::string_view op, const std::vector<Value>& inputs) const;

 private:
  Scope* scope_;
  Items items_;
};

using Handler = std::function<Items(Invocation&)>;

class Handlers {
 public:
  void add(std::initializer_list<std::string_view> ops, const Handler& handler,
           const OutputNames& outputs = {});
  /// Null if none were given, as for an operator whose only output is a list.
  [[nodiscard]] const OutputNames* output_names(std::string_view op) const;
  [[nodiscard]] bool contains(std::string_view op) const { return all_.contains(op); }
  [[nodiscard]] const std::map<std::string_view, Handler>& all() const { return all_; }

 private:
  std::map<std::string_view, Handler> all_;
  std::map<std::string_view, OutputNames> output_names_;
};

/// The handlers of the families below.
[[nodiscard]] const Handlers& handlers();
void add_flow_handlers(Handlers& handlers);
void add_list_handlers(Handlers& handlers);
void add_random_handlers(Handlers& handlers);
void add_table_handlers(Handlers& handlers);
void add_variable_handlers(Handlers& handlers);
void add_variant_handlers(Handlers& handlers);

}  // namespace tw::tf
