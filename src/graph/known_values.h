#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "expr/sizes.h"
#include "graph/graph.h"

namespace tw {

/// What is known about tensors' elements before any input is. The graph may grow between calls.
///
/// Exporters compute shapes with tensor operators. This follows that arithmetic, so that
/// `prod(shape(x)[0:2])` for `x` of shape `[N,19,64]` is known to be `19*N`.
class KnownValues {
 public:
  explicit KnownValues(const Graph& graph) : graph_(graph) {}

  /// Whether `value` is the same in every request.
  [[nodiscard]] bool is_constant(ValueId value);

  /// The elements of such a value. Throws UserError if computing them fails.
  [[nodiscard]] Tensor tensor(ValueId value);

  /// The elements of a small tensor that is not constant, row-major, as expressions of its type
  /// over symbols. One that depends on data is undefined. Empty if nothing is known.
  [[nodiscard]] std::vector<Expr> formulas(ValueId value);

  /// Whether there is a formula for every element.
  [[nodiscard]] bool depends_on_sizes_alone(ValueId value);

 private:
  struct Facts {
    bool constant = false;
    std::optional<Tensor> tensor;
    std::vector<Expr> formulas;
  };

  void catch_up(ValueId value);
  void classify(int index);
  void derive_formulas(const Node& node);
  [[nodiscard]] Expr formula_at(const Node& node, const Indices& point);
  [[nodiscard]] Expr read(ValueId value, Expr load);
  [[nodiscard]] std::vector<int> unevaluated_needs(const Node& node) const;

  const Graph& graph_;
  int classified_nodes_ = 0;
  std::vector<Facts> facts_;
  std::unordered_map<Expr, int> constant_definers_;  ///< Of sizes that depend on constant data.
  Sizes constant_sizes_;
};

/// An integer or Bool formula as an Index expression, or undefined if it cannot be one. Sizes
/// are taken to fit int32 and int64, as the frameworks take them to.
[[nodiscard]] Expr as_size(Expr formula);

/// A Compute body for a tensor of shape `dims` with the given elements, of which there are some.
[[nodiscard]] Expr table_of(const Dims& dims, std::span<const Expr> elements);

}  // namespace tw
