#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace tw::quantize {

/// A float32 constant that may be narrowed. All its readers get one form.
struct Weights {
  /// [groups, terms, columns]: a K x N matrix for each of a batch of products. A table is
  /// [rows, width, 1], so that here too a scale belongs to a group and a column.
  Tensor values;
  bool is_table = false;
  bool is_convolved = false;  ///< A reader has overlapping windows.
  /// Each reader's activations can be given scales that keep samples apart.
  bool allows_int8 = true;
  Origins origins;

  [[nodiscard]] int64_t groups() const { return values.dims()[0]; }
  [[nodiscard]] int64_t terms() const { return values.dims()[1]; }
  [[nodiscard]] int64_t columns() const { return values.dims()[2]; }
};

/// A product of activations and weights, or a gather from a table. Loads name ValueIds.
struct Site {
  const Graph* graph = nullptr;  ///< Perhaps the body of a loop or branch.
  const Node* node = nullptr;
  int loop_depth = 0;
  int weights = 0;  ///< A position in the list of Weights.
  Expr read;        ///< Of the weights.

  // Only of a product.
  Expr activation;
  bool has_windows = false;
  // The node's variables, by their role.
  Indices rows;
  Indices groups;
  Indices terms;
  Indices columns;
  // Where its matrices start, if they are a part of the Weights.
  int64_t first_group = 0;
  int64_t first_column = 0;
};

/// It points into the graph.
struct Survey {
  std::vector<Weights> weights;
  std::vector<Site> sites;
};

/// Finds what is large enough to gain from a narrow type. Requires one of `prepared_graphs`.
[[nodiscard]] Survey survey_graph(const Graph& graph);

/// For another graph of the same model: the sites that read all or a part of one of `known`, with
/// their positions in that list. They are told by their values, so they may be merged differently.
[[nodiscard]] std::vector<Site> sites_reading(const Graph& graph, std::span<const Weights> known);

/// The row-major position that some of a node's variables name, and the number of positions.
[[nodiscard]] Expr position_of(const Indices& variables);
[[nodiscard]] Expr count_of(const Indices& variables);

/// Whether a subscript of a product's factor changes from one term of the sum to another.
[[nodiscard]] bool varies_with_terms(const Site& site, Expr subscript);

}  // namespace tw::quantize
