#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/builder.h"
#include "import/onnx/model.h"
#include "import/onnx/narrow_types.h"
#include "ops/ragged.h"

namespace tw::onnx {

class Scope;

using Values = std::vector<Value>;

/// Of the items of a boxed sequence. Nothing if it cannot have any.
using ItemType = std::optional<ops::BoxPart>;

/// See boxed_sequence.h.
struct BoxedItems {
  Value boxes;
  ItemType type;
};

/// No graph node holds a sequence. Its items are listed here if they are known when compiling.
struct Sequence {
  Values items;
  /// In place of `items`, for what a loop collects: its slices along the first axis. Only
  /// ConcatFromSequence is ever given one.
  Value stack;
  std::optional<BoxedItems> boxed;  ///< In place of `items`, for any other.
};

/// What a name stands for: a tensor, a sequence, or neither for an input that is left out.
struct Binding {
  Value tensor;
  std::optional<Sequence> sequence;
  const NarrowType* narrow = nullptr;  ///< The type that `tensor` stands for, if not its own.
  /// The data of a narrow initializer, so that a subgraph gets it packed too.
  const TensorMessage* initializer = nullptr;
  bool is_empty_optional = false;  ///< Converters see it as an input that is left out.
};

using Attributes = std::map<std::string_view, const Attribute*>;

/// One node, as its converter sees it.
///
/// It notes which inputs and attributes were asked for, and a node that has any other is refused.
/// So a converter cannot ignore something by accident.
class Call {
 public:
  Call(Scope& scope, const NodeProto& node, Attributes attributes, std::vector<Binding> inputs);

  [[nodiscard]] Scope& scope() const { return *scope_; }
  [[nodiscard]] Builder& builder() const;
  /// The version of the node's operator set.
  [[nodiscard]] int64_t opset() const { return opset_; }

  /// Blames the model for a node that breaks the operator's rules.
  [[noreturn]] void reject(const std::string& cause) const;
  /// For a valid node that asks for something not implemented.
  [[noreturn]] void unsupported(const std::string& what) const;

  // Inputs, by position.

  [[nodiscard]] int input_count() const { return static_cast<int>(inputs_.size()); }
  [[nodiscard]] bool has_input(int position) const;
  Value input(int position);
  /// Undefined if it is left out.
  Value optional_input(int position);
  /// All from `first` on.
  Values inputs(int first = 0);
  Sequence sequence(int position);
  /// A tensor or a sequence.
  Binding binding(int position);
  // These also check the element type.
  Value floats(int position);
  Value numbers(int position);
  Value integers(int position);

  /// The elements of an input that must be known when compiling, such as axes.
  Dims static_ints(int position, const std::string& role);
  int64_t static_int(int position, const std::string& role);
  std::vector<double> static_floats(int position, const std::string& role);
  /// The elements of an input as sizes, which may be symbolic.
  std::vector<Expr> sizes(int position, bool may_be_negative = false);
  Expr size(int position, bool may_be_negative = false);

  /// The narrow type of an input, or null. An input that has one is refused unless this was asked.
  const NarrowType* narrow_type(int position);
  /// Says that all results stand for this type, which may be null.
  void set_result_type(const NarrowType* type) { result_type_ = type; }
  [[nodiscard]] const NarrowType* result_type() const { return result_type_; }

  [[nodiscard]] int output_count() const { return static_cast<int>(node_->outputs.size()); }
  [[nodiscard]] bool wants_output(int position) const;

  // Attributes, by name. One without a fallback is required.

  [[nodiscard]] bool has(std::string_view name) const { return attributes_.contains(name); }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback = false);
  double real(std::string_view name, std::optional<double> fallback = {});
  std::string_view text(std::string_view name, std::optional<std::string_view> fallback = {});
  // A list that is absent is empty.
  Dims ints(std::string_view name);
  std::vector<double> reals(std::string_view name);
  std::vector<std::string_view> texts(std::string_view name);
  StoredTensor tensor(std::string_view name);
  const GraphProto& graph(std::string_view name);
  /// A TensorProto.DataType, where 0 counts as absent.
  DType dtype(std::string_view name, std::optional<DType> fallback = {});

  /// The value that a string attribute picks from `options`. The first is the default.
  template <typename T>
  T choice(std::string_view name, std::initializer_list<std::pair<std::string_view, T>> options) {
    const std::string_view given = text(name, options.begin()->first);
    for (const auto& [spelling, value] : options) {
      if (spelling == given) return value;
    }
    unsupported(cat(name, '=', quote(given)));
  }

  /// Accepts attributes that cannot change the result.
  void ignore(std::initializer_list<std::string_view> names);

  /// Refuses the node if it has an input or attribute that was not asked for.
  void check_all_used() const;

 private:
  const Attribute* find(std::string_view name, Attribute::Kind kind, bool required);

  Scope* scope_;
  const NodeProto* node_;
  int64_t opset_;
  Attributes attributes_;
  std::vector<Binding> inputs_;
  std::set<std::string_view> used_attributes_;
  std::vector<bool> used_inputs_;
  std::set<int> narrow_inputs_;  ///< Those that may be narrow.
  const NarrowType* result_type_ = nullptr;
};

}  // namespace tw::onnx
