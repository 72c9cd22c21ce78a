#pragma once

#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/tensor.h"
#include "expr/expr.h"
#include "library/library.h"

namespace tw {

class Graph;
struct Directives;
struct FusionLimits;

/// A tensor's number within its graph.
using ValueId = int;

struct TensorType {
  DType dtype = DType::F32;
  Shape shape;

  bool operator==(const TensorType&) const = default;
};

/// A node of the user's model. Errors and profiles name these.
struct Origin {
  std::string name;
  std::string op;
  std::shared_ptr<const FusionLimits> limits;  ///< Set by the user's fusion rules, if any.
};
using Origins = std::vector<std::shared_ptr<const Origin>>;

/// A tensor that the caller feeds.
struct Input {
  std::string name;
};

struct Constant {
  Tensor tensor;
};

/// An empty reduction gives the identity: 0, 1, or an end of the type's range.
/// Min and Max propagate NaN, and serve as "all" and "any" on Bool.
enum class Reducer : uint8_t { None, Sum, Product, Min, Max };

/// A tensor expression: `out[i...] = reducer over k... of body(i..., k...)`.
///
/// Variables 0 to rank-1 are the output's axes, and the next ones run over `reduce_extents`.
/// A Load in `body` names a position in the node's inputs, which are distinct and numbered in order
/// of first use. Two nodes that do the same thing to different tensors therefore have equal bodies.
struct Compute {
  Expr body;
  Reducer reducer = Reducer::None;
  Shape reduce_extents;
  /// A schedule that the user wrote, in terms of the variables. Passes may change the body of such
  /// a node, but neither change its variables nor dissolve it into another node.
  std::shared_ptr<const Directives> directives;

  bool operator==(const Compute&) const = default;
};

/// Runs `body` while a flag holds.
///
///     node inputs:   flag, carried..., captured...      body inputs:  carried..., captured...
///     node outputs:  carried..., stacked...             body outputs: flag, carried..., slices...
///
/// Flags are Bool tensors of one element. Each stacked output is its slices along a new first
/// axis. A carried size that varies is a symbol that the body defines, anew in each iteration.
struct Loop {
  std::shared_ptr<const Graph> body;
  int carried = 0;
};

/// Runs one of two graphs. The first input is the Bool flag; both graphs take all the others.
struct Branch {
  std::shared_ptr<const Graph> if_true;
  std::shared_ptr<const Graph> if_false;
};

/// Sets the one symbol that the node defines to its input: one integer, which must not be negative.
struct ReadSize {};

/// An assumption about sizes that could not be proved. A request that breaks it gets a SizeError.
struct Require {
  Expr condition;  ///< Bool, over symbols.
  std::string cause;
};

using Operation =
    std::variant<Input, Constant, Compute, LibraryCall, Loop, Branch, ReadSize, Require>;

struct Node {
  Operation operation;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// Symbols that get their value when this node runs. Except for ReadSize, each is a whole size in
  /// an output's shape, and is read off the actual tensor (as 0 where no iteration produced one).
  /// Later nodes and their subgraphs may use them. An input's other sizes are checked.
  std::vector<Expr> defines;
  Origins origins;

  template <typename T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(&operation);
  }
};

[[nodiscard]] inline bool is_scheduled(const Node& node) {
  const auto* compute = node.as<Compute>();
  return compute != nullptr && compute->directives != nullptr;
}

struct Output {
  std::string name;
  ValueId value = 0;
};

/// A pure function from tensors to tensors. Nodes are stored in an order in which they can run.
/// Its inputs are its Input nodes, in that order; passes never drop or reorder them.
class Graph {
 public:
  /// Appends a node with new outputs of the given types. `node.outputs` is filled in.
  const Node& add(Node node, std::vector<TensorType> output_types);

  /// Appends a Compute whose Loads name ValueIds, and renumbers them to positions.
  ValueId add_compute(Shape shape, Compute compute, Origins origins);
  ValueId add_constant(Tensor tensor, Origins origins);
  void add_output(std::string name, ValueId value);
  /// Records that the node at `index` stands for these model nodes too.
  void add_origins(int index, const Origins& origins);

  [[nodiscard]] const std::vector<Node>& nodes() const { return nodes_; }
  [[nodiscard]] const std::vector<ValueId>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<Output>& outputs() const { return outputs_; }

  [[nodiscard]] int value_count() const { return static_cast<int>(types_.size()); }
  /// References into the graph last until the next node is added.
  [[nodiscard]] const TensorType& type(ValueId value) const { return types_[value]; }
  [[nodiscard]] int producer_index(ValueId value) const { return producers_[value]; }
  [[nodiscard]] const Node& producer(ValueId value) const { return nodes_[producers_[value]]; }

  /// An element of `value`, as an expression whose Load names that ValueId.
  [[nodiscard]] Expr element(ValueId value, std::span<const Expr> indices) const;

 private:
  std::vector<Node> nodes_;
  std::vector<TensorType> types_;
  std::vector<int> producers_;
  std::vector<ValueId> inputs_;
  std::vector<Output> outputs_;
};

/// A Compute node's body, with Loads that name ValueIds.
[[nodiscard]] Expr body_over_values(const Node& node);
/// The other direction: numbers the ValueIds that `body` reads in order of first use, and returns
/// them.
[[nodiscard]] std::vector<ValueId> number_inputs(Expr& body);

/// The operation that folds one more term into a reduction, and the value that it starts from.
[[nodiscard]] Op combiner_of(Reducer reducer);
[[nodiscard]] Expr identity_of(Reducer reducer, DType dtype);

/// Appends those of `more` that `origins` lacks. The list is capped, so that merging stays cheap.
void merge_origins(Origins& origins, const Origins& more);

/// How errors name a node: `MatMul 'tower/dense'`.
[[nodiscard]] std::string describe(const Origins& origins);

/// Writes a type as `float32[N,4]`.
void append(std::string& out, const TensorType& type);

}  // namespace tw
