#pragma once

#include <span>
#include <vector>

#include "base/function_ref.h"
#include "expr/expr.h"

namespace tw {

// Expressions are DAGs. Everything here meets a shared subexpression once.

/// Calls `enter` on `root`, and on the operands of every expression for which it returns true.
void visit(Expr root, FunctionRef<bool(Expr)> enter);

/// Rebuilds from the leaves up. `change` gets each expression for which `wanted` is true, with its
/// operands already rebuilt, and returns its replacement. Others are kept whole.
[[nodiscard]] Expr transform(Expr root, FunctionRef<bool(Expr)> wanted,
                             FunctionRef<Expr(Expr)> change);

/// Replaces variable `n` by `values[n]`, all at once. Missing and undefined entries are kept.
[[nodiscard]] Expr substitute(Expr root, std::span<const Expr> values);

/// Replaces each symbol, also in the extents of variables.
[[nodiscard]] Expr replace_symbols(Expr root, FunctionRef<Expr(Expr symbol)> replacement);

/// Replaces each Load. Loads inside its subscripts have been replaced already.
[[nodiscard]] Expr replace_loads(Expr root, FunctionRef<Expr(Expr load)> replacement);

/// The distinct Loads and symbols, in order of first appearance.
[[nodiscard]] std::vector<Expr> loads_in(Expr root);
[[nodiscard]] std::vector<Expr> symbols_in(Expr root);

/// Roughly the instructions that one evaluation costs. Loads and subscripts are free.
[[nodiscard]] int arithmetic_cost(Expr root);

}  // namespace tw
