#pragma once

#include <initializer_list>

#include "expr/expr.h"

namespace tw {

/// The one expression with exactly this structure. It simplifies nothing, so outside this layer it
/// only serves to read back what this layer made.
[[nodiscard]] Expr intern(Op op, DType dtype, std::span<const Expr> args, int64_t immediate = 0,
                          std::string_view name = {});

[[nodiscard]] inline Expr intern(Op op, DType dtype, std::initializer_list<Expr> args) {
  return intern(op, dtype, std::span(args.begin(), args.size()));
}

}  // namespace tw
