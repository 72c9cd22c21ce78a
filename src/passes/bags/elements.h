#pragma once

#include <string_view>

#include "graph/graph.h"

namespace tw {

// Elements of a graph's values as formulas. Every Load here names a ValueId.

/// The library call of this name that makes `value`, or null.
[[nodiscard]] const Node* producing_call(const Graph& graph, ValueId value,
                                         std::string_view function);

/// Writes out the maps that `expr` reads, and those that they read. A gather's table stays a
/// tensor, unless the subscript is a position that Unique, Where or a filling of rows has found.
/// Ensures: every check gives the position 0, so that none depends on where it is read.
[[nodiscard]] Expr inline_maps(const Graph& graph, Expr expr);

/// `expr`, with every check giving this position in its error.
[[nodiscard]] Expr with_check_positions(Expr expr, Expr position);

/// `root` with `to` wherever it had `from`.
[[nodiscard]] Expr replace_part(Expr root, Expr from, Expr to);

/// An integer without the casts among int32, int64 and Index that are around it.
[[nodiscard]] Expr without_index_casts(Expr integer);

/// The literal that all elements of `value` equal, if that is plain to see. Otherwise undefined.
[[nodiscard]] Expr uniform_element(const Graph& graph, ValueId value);

}  // namespace tw
