#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "base/function_ref.h"
#include "graph/graph.h"

namespace tw {

/// Builds a pass's result from its source, node by node:
///
///     Rewriter rewriter(graph, my_pass);
///     return rewriter.run([&](const Node& node) {
///       if (!is_interesting(node)) return false;
///       rewriter.set_body(node, rewriter.translate(improve(body_over_values(node))));
///       return true;
///     });
///
/// A pass that drops or reorders nodes calls `copy` and `finish` itself.
class Rewriter {
 public:
  using Pass = std::function<Graph(const Graph&)>;

  /// `pass`, if given, is applied to the subgraphs of every Loop and Branch that is copied.
  explicit Rewriter(const Graph& source, Pass pass = nullptr);

  /// The graph under construction, for adding new nodes.
  [[nodiscard]] Graph& target() { return target_; }

  /// The target's value that stands for the source's value `old`.
  [[nodiscard]] ValueId operator[](ValueId old) const;
  [[nodiscard]] bool has(ValueId old) const { return values_[old] >= 0; }
  void replace(ValueId old, ValueId value) { values_[old] = value; }

  /// Appends a node of the source, reading the values that stand for its inputs.
  void copy(const Node& node);

  /// Replaces a Compute by one of the same shape and origins, whose Loads name the target's values.
  void set_compute(const Node& node, Compute compute);
  /// The same, changing only the body.
  void set_body(const Node& node, Expr body);

  /// `expr`, whose Loads name the source's values, in terms of the target's.
  [[nodiscard]] Expr translate(Expr expr) const;

  /// Nodes that are copied from now on, and their subgraphs, use `size` in place of `symbol`.
  void replace_symbol(Expr symbol, Expr size) { symbols_[symbol] = size; }
  /// `expr` after those replacements.
  [[nodiscard]] Expr resized(Expr expr) const;
  [[nodiscard]] Shape resized(Shape shape) const;

  /// The two halves of `copy`, for a pass that looks at a node before it decides to add it.
  struct Draft {
    Node node;
    std::vector<TensorType> output_types;
  };
  [[nodiscard]] Draft draft(const Node& node) const;
  void commit(const Node& node, Draft draft);

  /// Adds the graph's outputs, and ends the rewriter's use.
  [[nodiscard]] Graph finish();
  /// Offers each node to `replaces`, copies those for which it returns false, and finishes.
  [[nodiscard]] Graph run(FunctionRef<bool(const Node&)> replaces);

 private:
  [[nodiscard]] std::shared_ptr<const Graph> rewrite(std::shared_ptr<const Graph> body) const;

  const Graph& source_;
  Pass pass_;
  Graph target_;
  std::vector<ValueId> values_;
  std::unordered_map<Expr, Expr> symbols_;
};

}  // namespace tw
