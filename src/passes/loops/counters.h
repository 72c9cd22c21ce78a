#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace tw {

/// The induction variables of a Loop, and what they tell of its trip count.
///
/// `loop` reads values of `graph`, and need not be one of its nodes.
class Counters {
 public:
  Counters(const Graph& graph, const Node& loop);

  /// For each carried value: what every iteration adds to it, or 0 if it is no counter.
  [[nodiscard]] const std::vector<int64_t>& strides() const { return strides_; }

  /// The number of iterations, if it is a size.
  [[nodiscard]] std::optional<Expr> trip_count() const;
  /// The same where it may depend on data, as an Index whose Loads name values of `graph`.
  [[nodiscard]] std::optional<Expr> trip_count_from_data() const;

  /// The position of a counter that the flag compares, if there is a trip count.
  [[nodiscard]] int deciding_counter() const { return deciding_; }
  /// A counter's value in iteration `step`, as an Index. Undefined unless it starts at a size.
  [[nodiscard]] Expr index_at(int position, Expr step) const;

  /// A value of the body as an Index that depends on `step` and sizes alone, or undefined.
  [[nodiscard]] Expr index_of(ValueId value, Expr step) const;

 private:
  [[nodiscard]] Expr over_outer_values(Expr formula, Expr step) const;
  [[nodiscard]] bool add_limit(Expr condition);

  const Graph& graph_;
  const Node& loop_;
  const Graph& body_;
  std::vector<int64_t> strides_;
  std::vector<Expr> starts_;
  /// A loop that has been entered goes on until it has run for the least of these. Empty if
  /// anything else may stop it.
  std::vector<Expr> limits_;
  int deciding_ = -1;
};

/// The element of a tensor that has only one, if it is an integer or Bool that sizes decide.
/// Otherwise undefined.
[[nodiscard]] Expr known_element(const Graph& graph, ValueId value);

}  // namespace tw
