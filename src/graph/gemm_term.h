#pragma once

#include <optional>

#include "expr/expr.h"

namespace tw {

// The terms of a GEMM's sum, taken apart. There are three forms:
//
//     a * b                                          float32 or int32, as stored
//     widen(a) * decode(b)                           narrow operands
//     f32(i32(a) * i32(b) + start) * scale           integers, with a scale for each block of terms
//
// In the last a block is the innermost summed axis, and `start` is zero past its first term.

/// Products of 16 and 8 bits cannot overflow int32 in a block of this many.
inline constexpr int64_t kLongestBlock = 256;

struct Factor {
  Expr value;    ///< What is multiplied.
  Expr load;     ///< The read that changes with every term. Other reads are scales or zero points.
  Expr element;  ///< That read, or a bit field of it.
  int bits = 0;  ///< Of an element.
  Expr shift = 0;  ///< Where the field starts in its byte.

  [[nodiscard]] bool is_field() const { return element != load; }
  /// Whether `value` is the element, at most widened.
  [[nodiscard]] bool is_bare() const {
    return value == element || (value.op() == Op::Cast && value.arg(0) == element);
  }
};

/// Nothing if `value` reads no tensor, or reads one through a guard or at a subscript from data.
[[nodiscard]] std::optional<Factor> as_factor(Expr value);

struct GemmTerm {
  Factor a;
  Factor b;
  Expr start;  ///< May be undefined.
  Expr scale;  ///< Undefined unless there are blocks.

  /// Whether it is the first form.
  [[nodiscard]] bool is_plain() const { return a.value == a.load && b.value == b.load; }
  [[nodiscard]] Expr to_expr() const;
};

/// The factors keep the order in which `term` has them.
[[nodiscard]] std::optional<GemmTerm> as_gemm_term(Expr term);

}  // namespace tw
