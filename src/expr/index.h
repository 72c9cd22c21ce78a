#pragma once

#include <optional>
#include <span>

#include "base/tensor.h"
#include "expr/expr.h"

namespace tw {

// Reasoning about sizes and subscripts. A proof that fails says nothing about the opposite claim.

/// Bounds over all values of the variables, in terms of symbols. Undefined where none is known.
struct Bounds {
  Expr lowest;
  Expr highest;
};
[[nodiscard]] Bounds bounds_of(Expr index);

[[nodiscard]] bool provably_le(Expr a, Expr b);
[[nodiscard]] inline bool provably_lt(Expr a, Expr b) { return provably_le(a + 1, b); }
/// Whether `0 <= index < extent` can be proved.
[[nodiscard]] bool provably_within(Expr index, Expr extent);

/// `a / b` if `b` divides `a` as a polynomial, as `128*N` divides `49152*N`.
[[nodiscard]] std::optional<Expr> exact_quotient(Expr a, Expr b);

/// `s` if `index` is `s * variable` plus something that does not depend on that variable.
[[nodiscard]] std::optional<Expr> stride_of(Expr index, int variable);

/// Whether a stride is 0 or 1, as that of an axis which may be broadcast at run time.
[[nodiscard]] inline bool is_zero_or_one(Expr stride) {
  return stride == 0 || stride == 1 ||
         (stride.op() == Op::Cast && stride.arg(0).dtype() == DType::Bool && stride.vars() == 0 &&
          !stride.has_load());
}

[[nodiscard]] Expr product(std::span<const Expr> factors);

/// From subscripts to the row-major position, and back.
[[nodiscard]] Expr linearize(std::span<const Expr> indices, std::span<const Expr> shape);
[[nodiscard]] Indices delinearize(Expr position, std::span<const Expr> shape);

[[nodiscard]] Shape to_shape(std::span<const int64_t> dims);
/// The sizes, if none is symbolic.
[[nodiscard]] std::optional<Dims> static_dims(std::span<const Expr> shape);

}  // namespace tw
