#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/builder.h"
#include "import/tensorflow/graph_def.h"

namespace tw::tf {

/// One node of a TensorFlow graph, as its converter sees it. The builder's origin is already set.
///
/// A getter throws UserError if the attribute has another kind, or is absent and has no fallback.
/// Exporters may strip attributes that have their default, so pass the operator's default.
///
/// After the converter returns, a node with an attribute that was never asked for is refused,
/// unless that attribute asks for nothing: it is internal (`_class`), counts inputs (`N`), repeats
/// the type of an input or output, is a known performance hint, or is false or empty.
class OpContext {
 public:
  OpContext(Builder& builder, const NodeDef& node, std::span<const Value> inputs,
            int graph_version);

  [[nodiscard]] Builder& builder() const { return *builder_; }
  [[nodiscard]] const NodeDef& node() const { return *node_; }
  [[nodiscard]] std::string_view op() const;
  /// The GraphDef's producer version, by which a few operators changed their meaning.
  [[nodiscard]] int graph_version() const { return graph_version_; }

  /// Data inputs; control inputs are left out. Asking for a missing one is a UserError.
  [[nodiscard]] int input_count() const { return static_cast<int>(inputs_.size()); }
  [[nodiscard]] Value input(int position) const;
  /// Those from `first` on, without the last `skip_last`.
  [[nodiscard]] std::vector<Value> inputs(int first = 0, int skip_last = 0) const;

  int64_t int_attr(std::string_view name, std::optional<int64_t> fallback = {});
  double float_attr(std::string_view name, std::optional<double> fallback = {});
  bool bool_attr(std::string_view name, std::optional<bool> fallback = {});
  std::string string_attr(std::string_view name, std::optional<std::string_view> fallback = {});
  DType type_attr(std::string_view name, std::optional<DType> fallback = {});
  /// -1 for an open size; nothing if the rank is open or the attribute is absent.
  std::optional<Dims> shape_attr(std::string_view name);

  // A list that is absent is empty.
  std::vector<int64_t> ints_attr(std::string_view name);
  std::vector<double> floats_attr(std::string_view name);
  std::vector<std::string> strings_attr(std::string_view name);
  std::vector<DType> types_attr(std::string_view name);

  /// A string attribute that must be one of `choices`. The first of them is its default.
  std::string choice_attr(std::string_view name, std::initializer_list<std::string_view> choices);

  /// Declares that these attributes cannot change the result.
  void ignore_attrs(std::initializer_list<std::string_view> names);

  /// An output that is never set is an error only if something reads it.
  void set_output(Value value) { set_output(0, value); }
  void set_output(int position, Value value);
  void set_outputs(std::vector<Value> values) { outputs_ = std::move(values); }

  /// Throws a UserError that blames this node.
  [[noreturn]] void fail(const std::string& cause, const std::string& fix) const;
  /// Refuses a valid use of the operator that is not implemented, as in `mode 'WRAP'`.
  [[noreturn]] void unsupported(const std::string& what) const;

  /// For the driver: refuses attributes that went unread, and gives the outputs.
  [[nodiscard]] std::vector<Value> finish();

 private:
  /// Marks an attribute as read. Empty if it is absent, which is an error if it is `required`.
  AttrValue read_attr(std::string_view name, AttrValue::Kind kind, bool is_list, bool required);
  [[nodiscard]] bool asks_for_nothing(const Attribute& attribute) const;

  Builder* builder_;
  const NodeDef* node_;
  std::span<const Value> inputs_;
  int graph_version_;
  std::vector<Value> outputs_;
  std::vector<const Attribute*> read_;
};

using Converter = std::function<void(OpContext&)>;

/// The names that TensorFlow's definition of an operator gives its outputs, in order. Nodes in a
/// function read outputs by name, so a converter that sets more than one tensor must list them.
/// `name*attribute` is a list whose length that attribute gives. The last output needs no length.
using OutputNames = std::vector<std::string_view>;

/// The converters of the operators that compute tensors from tensors.
///
///     registry.add("Relu", [](OpContext& op) { op.set_output(ops::relu(op.input(0))); });
class Registry {
 public:
  void add(std::string_view op, Converter converter, OutputNames outputs = {});
  void add(std::initializer_list<std::string_view> ops, const Converter& converter,
           const OutputNames& outputs = {});

  /// Null if there is none.
  [[nodiscard]] const Converter* find(std::string_view op) const;
  /// Null if none were given.
  [[nodiscard]] const OutputNames* output_names(std::string_view op) const;
  /// In alphabetical order.
  [[nodiscard]] std::vector<std::string> operators() const;

 private:
  std::map<std::string, Converter, std::less<>> converters_;
  std::map<std::string, OutputNames, std::less<>> output_names_;
};

/// Every family's converters. Built on first use, in operators/registry.cpp.
[[nodiscard]] const Registry& registry();

}  // namespace tw::tf
