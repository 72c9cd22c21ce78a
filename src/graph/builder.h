#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/function_ref.h"
#include "graph/graph.h"

namespace tw {

class Builder;
struct AssumptionLog;

/// A tensor in a graph under construction. Calling it reads an element: `a(i, k)`.
class Value {
 public:
  Value() = default;
  Value(Builder& builder, ValueId id) : builder_(&builder), id_(id) {}

  [[nodiscard]] bool defined() const { return builder_ != nullptr; }
  [[nodiscard]] Builder& builder() const { return *builder_; }
  [[nodiscard]] ValueId id() const { return id_; }

  [[nodiscard]] TensorType type() const;
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Shape shape() const;
  [[nodiscard]] int rank() const;
  /// A negative axis counts from the end.
  [[nodiscard]] Expr dim(int axis) const;

  Expr operator()(const Indices& indices) const;
  template <std::convertible_to<Expr>... Subscripts>
  Expr operator()(Subscripts... subscripts) const {
    return (*this)(Indices{Expr(subscripts)...});
  }

  bool operator==(const Value&) const = default;

 private:
  Builder* builder_ = nullptr;
  ValueId id_ = -1;
};

/// No graph with symbolic sizes can state this model. Importing it again with every input's shape
/// fixed, and with the values of `inputs` fixed too, may succeed.
class NeedsSpecialization : public UserError {
 public:
  NeedsSpecialization(const std::string& cause, std::vector<std::string> inputs);
  /// For a refusal that a request may lift by feeding more inputs.
  explicit NeedsSpecialization(const UserError& refusal);
  [[nodiscard]] const std::vector<std::string>& inputs() const { return *inputs_; }

 private:
  std::shared_ptr<const std::vector<std::string>> inputs_;
};

/// A node cannot take the shapes or types that it is given. That is no fault in an arm of a branch
/// that is not taken.
class InvalidArguments : public UserError {
 public:
  using UserError::UserError;
};

/// Builds a graph from tensor expressions:
///
///     Value product = builder.reduce(Reducer::Sum, {a.dim(0), b.dim(1)}, {a.dim(1)},
///         [&](const Indices& i, const Indices& k) { return a(i[0], k[0]) * b(k[0], i[1]); });
class Builder {
 public:
  Builder();
  /// For an import. With a null `log` it is the same as the above.
  explicit Builder(AssumptionLog* log);
  /// For the body of a loop or branch. It shares the parent's symbols and starts at its origin.
  explicit Builder(Builder* parent);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  /// Names the model node that the following calls implement.
  void set_origin(std::string name, std::string op);
  /// That node as errors name it; pass it to `checked_index`.
  [[nodiscard]] std::string origin() const;
  /// Throws a UserError that blames that node.
  [[noreturn]] void fail(const std::string& cause, const std::string& fix) const;
  /// The same, as InvalidArguments.
  [[noreturn]] void reject(const std::string& cause, const std::string& fix) const;

  /// Symbols in `type` that are whole sizes and not yet defined become defined by this input.
  /// Unless sizes are assumed equal, a model's input gets new symbols for those it shares with
  /// earlier ones.
  Value input(std::string name, TensorType type);
  Value constant(Tensor tensor);
  Value compute(Shape shape, FunctionRef<Expr(const Indices&)> element);
  Value reduce(Reducer reducer, Shape shape, Shape reduce_extents,
               FunctionRef<Expr(const Indices&, const Indices&)> term);
  /// The same for a body that is already written over `vars_over` the two lists of extents.
  Value compute(Shape shape, Compute compute);

  /// Adds a LibraryCall, Loop or Branch. Use `fresh_symbol` for a size that depends on data.
  std::vector<Value> add(Operation operation, const std::vector<Value>& inputs,
                         std::vector<TensorType> output_types);

  /// A symbol that no other part of this model uses.
  [[nodiscard]] Expr fresh_symbol();

  /// Fails now if `condition` is false, and at run time if that cannot be decided yet.
  void require(Expr condition, const std::string& cause);
  /// Requires two sizes to be equal, and returns the simpler one.
  Expr same_size(Expr a, Expr b, const std::string& cause);

  /// A new symbol that equals `size` at run time, for a size that is long or depends on data.
  [[nodiscard]] Expr name_size(Expr size);

  // See Assumptions.

  [[nodiscard]] bool assumes_equal_sizes() const;
  /// The same, and records that the graph depends on the answer.
  [[nodiscard]] bool assume_equal_sizes();
  /// Whether a condition on sizes holds, where the two answers need different graphs. This graph
  /// requires the answer that is given, and `cause` is the error if it is wrong.
  [[nodiscard]] bool decide(Expr condition, const std::string& cause);

  // What is known about a tensor's elements at compile time. Evaluated on demand.

  /// The elements, if they depend on neither inputs nor symbols.
  [[nodiscard]] std::optional<Tensor> known_tensor(Value value);
  /// The elements of a small integer or Bool tensor, row-major, as Index expressions over symbols.
  [[nodiscard]] std::optional<std::vector<Expr>> known_sizes(Value value);

  /// As `known_tensor`, for arguments such as axes. `role` names the argument in the
  /// NeedsSpecialization that is thrown otherwise.
  [[nodiscard]] Tensor static_tensor(Value value, const std::string& role);
  /// As `known_sizes`, but elements that depend on data become symbols read at run time (or the
  /// difference of two, where `may_be_negative`). The tensor's own shape must be static.
  [[nodiscard]] std::vector<Expr> sizes(Value value, bool may_be_negative = false);
  /// The value of a size that must not be symbolic, or NeedsSpecialization.
  [[nodiscard]] int64_t static_size(Expr size, const std::string& role) const;

  /// A value of any enclosing builder, made readable here. Constants and known sizes are rebuilt;
  /// anything else becomes a further input, after those already made. Own values pass through.
  Value capture(Value outer);
  /// The parent's values behind those further inputs, in order.
  [[nodiscard]] const std::vector<Value>& captured() const;

  void output(std::string name, Value value);
  [[nodiscard]] const Graph& graph() const { return graph_; }
  /// Ends the builder's use.
  [[nodiscard]] Graph finish();

 private:
  struct State;
  Graph graph_;
  std::unique_ptr<State> state_;
};

}  // namespace tw
