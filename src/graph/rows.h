#pragma once

#include "graph/graph.h"

namespace tw {

/// Proves from the index maps that a batch may be cut anywhere, and its parts run separately.
///
/// `symbol` is the batch size. True means that it is the first size of every output, and of every
/// input that mentions it, and that row r of each output depends on row r of those inputs alone:
/// not on other rows, nor on r, nor on the number of rows. False means that no proof was found.
[[nodiscard]] bool rows_stay_apart(const Graph& graph, Expr symbol);

/// The first size of the first output if that is a symbol, and so may be the batch size.
[[nodiscard]] Expr leading_symbol(const Graph& graph);

}  // namespace tw
