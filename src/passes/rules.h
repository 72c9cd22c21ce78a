#pragma once

#include <string>
#include <vector>

#include "expr/expr.h"

namespace tw {

/// How close the two sides of a rule are.
enum class Fidelity : uint8_t {
  Exact,     ///< The same bits, NaN's payload aside.
  Rounding,  ///< Finite results may differ in their last bits.
  Relaxed,   ///< True of real numbers, but not of NaN, Inf, signed zeros or overflow.
};

/// An algebraic rewrite. In its two sides a Load is a wildcard; those numbered from
/// `kFirstConstantWildcard` on match only constants.
struct Rule {
  std::string name;
  Expr before;
  Expr after;
  Fidelity fidelity = Fidelity::Exact;
  /// If set, the rule holds only where this is true of the first constant wildcard.
  bool (*condition)(Expr constant) = nullptr;
};

inline constexpr int kFirstConstantWildcard = 3;
inline constexpr int kWildcards = 5;

/// The rules for expressions of type `dtype`. Tests try each of them on random values.
[[nodiscard]] const std::vector<Rule>& rules_for(DType dtype);

/// The names of the rules of all types, sorted.
[[nodiscard]] std::vector<std::string> rewrite_names();

}  // namespace tw
