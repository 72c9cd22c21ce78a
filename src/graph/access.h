#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "expr/interval.h"
#include "graph/gemm_term.h"
#include "graph/graph.h"

namespace tw {

// How a Compute node reads its inputs. Fusion decides from these, never from operator names.

/// Whether `expr` is a Load whose subscripts read no tensor and check nothing.
[[nodiscard]] bool is_direct_load(Expr expr);

/// The node's output shape followed by its reduction extents: the ranges of its variables.
[[nodiscard]] Shape iteration_space(const Graph& graph, const Node& node);

/// The row-major position that `read`, a Load in the node's body, names in its input.
[[nodiscard]] Expr flat_offset(const Graph& graph, const Node& node, Expr read);

/// Bounds what a node really reads. `flat_offset` ignores guards, so it can be out of range, and
/// each part of a concatenation seems to be read along the whole axis.
class ReadBounds {
 public:
  ReadBounds(const Graph& graph, const Node& node);

  /// As `flat_offset`, with each variable clamped to the range that the guards around `read` allow,
  /// and each subscript clamped to its axis.
  [[nodiscard]] Expr clamped_offset(Expr read) const;

 private:
  /// For some variables, by number: the part of their range that the guards leave.
  using Ranges = std::map<int, Interval>;
  void collect(Expr arm, const Ranges& ranges);

  const Graph& graph_;
  const Node& node_;
  std::unordered_map<Expr, Ranges> ranges_;  ///< For each Load.
};

/// Whether the node only rearranges one input: a reshape, transpose, slice or broadcast.
[[nodiscard]] bool is_view(const Node& node);

/// Whether some subscript mixes output and reduction variables, as in convolution and pooling.
[[nodiscard]] bool is_windowed(const Graph& graph, const Node& node);

/// A sum of products that is worth a micro-kernel: `b` alone varies along the last output axis, and
/// is either constant or reused by several rows of `a`. Only a constant `b` may be narrow.
struct Factors : GemmTerm {
  int column_axis = 0;
};
[[nodiscard]] std::optional<Factors> match_contraction(const Graph& graph, const Node& node);

/// The variables that the conditions of guards depend on, as a mask.
[[nodiscard]] uint64_t guarded_vars(Expr body);

/// The last of the first `rank` axes whose size is not 1, or -1.
[[nodiscard]] int innermost_axis(const Shape& shape, int rank);

}  // namespace tw
